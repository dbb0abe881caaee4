//! Whether the scheduler is attached, and getting it back when the kernel has thrown it out.

use crate::now;
use anyhow::{Context, Result, bail};
use pathwarden_api::{SchedulerState, SchedulerView};
use pathwarden_bpf::{Events, Scheduler};
use pathwarden_host::{self as host, OffSwitch, systemd};
use std::path::Path;
use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// An ejection after this long in force starts the back-off afresh.
const STEADY: Duration = Duration::from_secs(300);
pub const OFF: &str = "Pathwarden is off; `pathctl on` turns it on";

pub struct Live {
    pub scheduler: Scheduler,
    pub events: Events,
    /// Differs for each attachment, and not for each agent.
    pub serial: u64,
    since: Duration,
}

impl Live {
    fn open() -> Result<Self> {
        let pins = Path::new(host::PINS);
        let (scheduler, events) = (Scheduler::open(pins)?, Events::open(pins)?);
        let serial = std::fs::read_to_string("/sys/kernel/sched_ext/enable_seq")?.trim().parse()?;
        Ok(Self { scheduler, events, serial, since: now() })
    }
}

pub struct Attachment {
    pub live: Option<Live>,
    pub switch: OffSwitch,
    retry_at: Option<Duration>,
    pause: Duration,
    failure: Option<String>,
    ejections: u64,
    last_ejection: Option<String>,
}

impl Attachment {
    /// Takes over a scheduler that an earlier agent of this build left pinned.
    pub fn inherit() -> Self {
        let (switch, live) = (OffSwitch::of_this_host(), Live::open().ok());
        Self {
            live,
            switch,
            retry_at: None,
            pause: FIRST_RETRY,
            failure: None,
            ejections: 0,
            last_ejection: None,
        }
    }

    pub fn scheduler(&self) -> Option<&Scheduler> {
        self.live.as_ref().map(|live| &live.scheduler)
    }

    /// Why an attempt to attach would fail.
    pub fn check(&self) -> Result<()> {
        if self.switch.is_off() {
            bail!(OFF);
        }
        if self.live.is_none()
            && let Some(obstacle) = host::obstacles().into_iter().next()
        {
            bail!(obstacle);
        }
        Ok(())
    }

    pub fn attach(&mut self) -> Result<&Live> {
        self.check()?;
        // Another build's scheduler stays in force until ours has passed the verifier.
        pathwarden_bpf::attach(Path::new(host::PINS), Path::new(host::ACCOUNT_PINS), || Ok(host::detach()?))
            .context("the kernel would not take the scheduler; the agent's log has its reasons")?;
        let live = Live::open()?;
        tracing::info!("scheduler attached");
        systemd::weigh_services()
            .unwrap_or_else(|error| tracing::warn!("services compete by their threads: {error}"));
        (self.retry_at, self.failure) = (None, None);
        Ok(self.live.insert(live))
    }

    pub fn detach(&mut self) -> Result<()> {
        (self.retry_at, self.failure) = (None, None);
        if self.live.take().is_some() {
            tracing::info!("scheduler detached");
        }
        host::detach().and(systemd::stop_weighing_services()).context("cannot detach the scheduler")
    }

    /// Records why the scheduler is not attached, and when to try again.
    pub fn back_off(&mut self, failure: String) {
        if self.failure.as_ref() != Some(&failure) {
            tracing::error!("reservations are not in force: {failure}");
        }
        self.retry_at = Some(now() + self.pause);
        self.pause = (self.pause * 2).min(LONGEST_RETRY);
        self.failure = Some(failure);
    }

    /// The kernel has unloaded the scheduler.
    pub fn lost(&mut self, reason: &str) {
        if self.live.take().is_some_and(|live| now() > live.since + STEADY) {
            self.pause = FIRST_RETRY;
        }
        if self.switch.is_off() {
            return;
        }
        // It can quote a task's name.
        let reason: String = reason.chars().map(|c| if c.is_control() { '?' } else { c }).collect();
        self.ejections += 1;
        self.back_off(format!("the kernel ejected the scheduler: {reason}"));
        self.last_ejection = Some(reason);
    }

    pub fn retry_at(&self) -> Option<Duration> {
        self.retry_at
    }

    pub fn retry_at_once(&mut self) {
        (self.retry_at, self.pause) = (None, FIRST_RETRY);
    }

    /// Why reservations are not in force, if the scheduler is not attached.
    pub fn absence(&self) -> Option<String> {
        match self.live {
            Some(_) => None,
            None if self.switch.is_off() => Some(OFF.to_owned()),
            None => self.failure.clone(),
        }
    }

    /// What the kernel says comes first, and our own record explains it.
    pub fn view(&self) -> SchedulerView {
        let loaded = host::loaded_scheduler();
        let (state, reason) = if loaded.as_deref().is_some_and(host::is_ours) {
            (SchedulerState::Attached, None)
        } else if self.switch.is_off() {
            (SchedulerState::Off, self.absence())
        } else {
            let reason = self.absence().or_else(|| self.check().err().map(|obstacle| obstacle.to_string()));
            (if reason.is_some() { SchedulerState::Unavailable } else { SchedulerState::Idle }, reason)
        };
        SchedulerView {
            state,
            reason,
            loaded,
            ejections: self.ejections,
            last_ejection: self.last_ejection.clone(),
        }
    }
}
