//! Loading the domains' hooks, or taking over those that are pinned.

use super::DomainHooks;
use crate::load::PENALTIES;
use crate::skeleton::domains::DomainsSkelBuilder;
use crate::table::Table;
use crate::{Gate, intf};
use anyhow::{Context, Result, ensure};
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{MapCore, Program, ProgramType};
use pathwarden_bpf::Accounts;
use pathwarden_policies::CgroupPath;
use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::{io, ptr};

const FOLDER: &str = "domains";

/// A kernel whose `lsm=` leaves BPF out takes security hooks, and never calls them.
fn are_answering() -> Result<bool> {
    let (socket, level) = (UnixDatagram::unbound()?, intf::domain_call_SOL_PATHWARDEN.cast_signed());
    // SAFETY: the kernel checks both pointers before it would use them.
    unsafe { libc::getsockopt(socket.as_raw_fd(), level, 0, ptr::null_mut(), ptr::null_mut()) };
    Ok(matches!(io::Error::last_os_error().raw_os_error(), Some(libc::EPERM | libc::ENOENT)))
}

impl Gate {
    fn load_domain_hooks(&self, accounts: &Accounts, draft: &Path) -> Result<()> {
        let mut object = MaybeUninit::uninit();
        let mut open = DomainsSkelBuilder::default().open(&mut object)?;
        open.maps.bss_tables.reuse_pinned_map(self.folder.join("tables"))?;
        open.maps.penalties.reuse_pinned_map(self.pins.join(PENALTIES))?;
        for mut map in open.open_object_mut().maps_mut() {
            let shared = [accounts.pin(&map.name().to_string_lossy()), self.folder.join(map.name())];
            shared.iter().find(|pin| pin.is_file()).map(|pin| map.reuse_pinned_map(pin)).transpose()?;
        }
        let mut skeleton = open.load()?;

        fs::create_dir_all(draft)?;
        let maps = &mut skeleton.maps;
        for map in [
            &mut maps.domains,
            &mut maps.clients,
            &mut maps.doors,
            &mut maps.crossings,
            &mut maps.ends,
            &mut maps.heirs,
            &mut maps.domain_host,
        ] {
            map.pin(draft.join(map.name()))?;
        }
        // No socket may be given a record before the hook that frees it is there.
        let mut programs: Vec<_> = skeleton.object_mut().progs_mut().collect();
        programs.sort_by_key(|program| program.name() != "socket_freed");
        let root = File::open(CgroupPath::MOUNT)?;
        for mut program in programs {
            let pin = draft.join(program.name());
            match program.prog_type() {
                ProgramType::Syscall => program.pin(&pin),
                ProgramType::Lsm | ProgramType::Tracing => {
                    program.attach().and_then(|mut link| link.pin(&pin))
                }
                _ => program.attach_cgroup(root.as_raw_fd()).and_then(|mut link| link.pin(&pin)),
            }
            .with_context(|| format!("cannot attach {}", program.name().display()))?;
        }
        ensure!(
            are_answering()?,
            "BPF is not among the kernel's security modules; add it to the lsm= boot option"
        );
        Ok(())
    }

    /// They do nothing until [`DomainHooks::post`].
    pub fn open_domain_hooks(&self, accounts: &Accounts) -> Result<DomainHooks> {
        let (folder, draft) = (self.folder.join(FOLDER), self.folder.join("draft"));
        if !folder.exists() {
            let _ = fs::remove_dir_all(&draft);
            self.load_domain_hooks(accounts, &draft)
                .inspect_err(|_| _ = fs::remove_dir_all(&draft))
                .context("the kernel would not take the hooks for domains, which need Linux 6.18 and its BPF security module")?;
            fs::rename(draft, &folder)?;
        }
        Ok(DomainHooks {
            domains: Table::open(&folder, "domains")?,
            clients: Table::open(&folder, "clients")?,
            doors: Table::open(&folder, "doors")?,
            crossings: Table::open(&folder, "crossings")?,
            heirs: Table::open(&folder, "heirs")?,
            host: Table::open(&folder, "domain_host")?,
            evict: Program::fd_from_pinned_path(folder.join("evict"))?.into(),
            renew: Program::fd_from_pinned_path(folder.join("renew"))?,
            folder,
        })
    }

    pub fn detach_domain_hooks(&self) -> io::Result<()> {
        let folder = self.folder.join(FOLDER);
        if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
    }
}
