use pathwarden_tests::{Process, ms, scheduler, wait_until};
use rustix::process::Signal;
use std::process::{Command, Stdio};

/// scx_bpfland with its defaults, attached until this is dropped.
pub struct Bpfland(Process);

impl Bpfland {
    pub fn attach() -> Self {
        let process = Process::spawn(Command::new("scx_bpfland").stdout(Stdio::null()).stderr(Stdio::null()));
        wait_until("scx_bpfland is attached", ms(600_000), || scheduler().is_some());
        std::thread::sleep(ms(1000));
        Self(process)
    }
}

impl Drop for Bpfland {
    fn drop(&mut self) {
        self.0.signal(Signal::INT);
        self.0.wait();
        wait_until("scx_bpfland has gone", ms(60_000), || scheduler().is_none());
    }
}
