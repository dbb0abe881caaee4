//! Whether the accounting hooks are attached. They are while there is a path or a template.

use crate::now;
use anyhow::{Context, Result};
use pathwarden_bpf::{Accounts, Bell};
use pathwarden_host as host;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// So that a series of lone jobs does not load the hooks for each.
const LINGER: Duration = Duration::from_secs(30);
const BPF_FS_MAGIC: u32 = 0xcafe_4a11;

fn mount_bpf_fs() -> Result<()> {
    if rustix::fs::statfs(host::BPF_FS)?.f_type as u32 != BPF_FS_MAGIC {
        rustix::mount::mount("bpf", host::BPF_FS, "bpf", rustix::mount::MountFlags::NOSUID, c"mode=700")
            .with_context(|| format!("cannot mount {}", host::BPF_FS))?;
    }
    Ok(())
}

pub struct Hooks {
    pub accounts: Arc<Accounts>,
    pub bell: Bell,
    times_all_interrupts: Option<bool>,
}

impl Hooks {
    fn open() -> Result<Self> {
        let pins = Path::new(host::ACCOUNT_PINS);
        Ok(Self {
            accounts: Accounts::open(pins)?.into(),
            bell: Bell::open(pins)?,
            times_all_interrupts: None,
        })
    }

    pub fn time_all_interrupts(&mut self, wanted: bool) {
        if self.times_all_interrupts.replace(wanted) != Some(wanted)
            && let Err(error) = self.accounts.time_all_interrupts(wanted)
        {
            tracing::warn!("timer interrupts count against CPU limits: {error:#}");
        }
    }
}

pub struct Accounting {
    pub hooks: Option<Hooks>,
    /// Why the last attempt to attach failed.
    pub failure: Option<String>,
    pub detach_at: Option<Duration>,
}

impl Accounting {
    /// Takes over hooks that an earlier agent of this build left pinned.
    pub fn inherit() -> Self {
        Self { hooks: Hooks::open().ok(), failure: None, detach_at: None }
    }

    pub fn accounts(&self) -> Option<&Arc<Accounts>> {
        self.hooks.as_ref().map(|hooks| &hooks.accounts)
    }

    pub fn attach(&mut self) -> Result<&Hooks> {
        let pins = Path::new(host::ACCOUNT_PINS);
        let hooks = mount_bpf_fs()
            .and_then(|()| pathwarden_bpf::attach_accounts(pins, || Ok(host::detach_accounts()?)))
            .and_then(|()| Hooks::open())
            .context("the kernel would not take the accounting hooks");
        self.failure = hooks.as_ref().err().map(|error| format!("limits are not in force: {error:#}"));
        self.failure.iter().for_each(|failure| tracing::error!("{failure}"));
        Ok(self.hooks.insert(hooks?))
    }

    /// Notes whether the hooks are `needed`, and returns whether they have been idle for long enough to go.
    pub fn has_lingered(&mut self, needed: bool) -> bool {
        let idle = !needed && self.hooks.is_some();
        self.detach_at = idle.then(|| self.detach_at.unwrap_or_else(|| now() + LINGER));
        self.detach_at.is_some_and(|due| due <= now())
    }

    pub fn detach(&mut self) {
        *self = Self { hooks: None, failure: None, detach_at: None };
        host::detach_accounts()
            .unwrap_or_else(|error| tracing::error!("cannot detach the accounting hooks: {error}"));
    }
}
