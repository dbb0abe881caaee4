//! Returning the host to stock, with or without an agent.

use crate::{ACCOUNT_PINS, GATE_PINS, PINS, STATE_DIR, STATE_LINK, ours_is_loaded, unless_missing};
use crate::{cookies, knobs, qdisc, systemd};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

/// Removes the scheduler's pins, and waits until the kernel has gone back to its own.
pub fn detach() -> io::Result<()> {
    const PATIENCE: Duration = Duration::from_secs(30);

    unless_missing(fs::remove_dir_all(PINS))?;
    let started = Instant::now();
    while ours_is_loaded() {
        if started.elapsed() > PATIENCE {
            return Err(io::Error::other("the scheduler is unpinned, but some process still holds it"));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

pub fn detach_accounts() -> io::Result<()> {
    unless_missing(fs::remove_dir_all(ACCOUNT_PINS))
}

/// Removes the gate, and puts back what it borrowed.
pub fn detach_gate() -> io::Result<()> {
    let unpinned = unless_missing(fs::remove_dir_all(GATE_PINS)).and(qdisc::give_back_unless(|_| false));
    cookies::borrowed().into_iter().map(cookies::give_back).fold(unpinned, Result::and)
}

/// Undoes all that any agent has done to the kernel, as far as it can.
pub fn return_to_stock() -> io::Result<()> {
    let detached = detach().and(detach_gate()).and(detach_accounts()).and(systemd::stop_weighing_services());
    detached
        .and(knobs::give_back_unless(|_, _| false))
        .and(systemd::stop_counting(None))
        .and(systemd::catch_up())
}

/// The mark that `pathctl off` leaves. While it is there, no agent attaches the scheduler.
pub struct OffSwitch(PathBuf);

impl OffSwitch {
    pub fn of_this_host() -> Self {
        Self(fs::read_link(STATE_LINK).unwrap_or_else(|_| STATE_DIR.into()).join("off"))
    }

    pub fn is_off(&self) -> bool {
        self.0.exists()
    }

    pub fn turn_on(&self) -> io::Result<()> {
        unless_missing(fs::remove_file(&self.0))
    }

    pub fn turn_off(&self) -> io::Result<()> {
        let folder = self.0.parent().unwrap_or(&self.0);
        fs::create_dir_all(folder)?;
        fs::File::create(&self.0)?;
        fs::File::open(folder)?.sync_all()
    }
}
