use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use std::io::{Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

/// A child, killed when this is dropped.
pub struct Process(Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")))
    }

    /// Runs a command line, split at spaces.
    pub fn of(line: &str) -> Self {
        let mut words = line.split_whitespace();
        Self::spawn(Command::new(words.next().unwrap()).args(words).stdout(Stdio::null()))
    }

    /// Starts `load ARGUMENTS`, and waits until it is in memory.
    pub fn load(arguments: &str) -> Self {
        Self::loaded_by(Command::new("load").args(arguments.split_whitespace()))
    }

    /// The same, for a command that ends by running `load`.
    pub fn loaded_by(command: &mut Command) -> Self {
        let mut process = Self::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        process.await_word();
        process
    }

    /// Waits for a load to print the byte that says it is ready.
    pub fn await_word(&mut self) {
        self.0.stdout.as_mut().unwrap().read_exact(&mut [0]).expect("the load did not start");
    }

    /// Tells a load when to start, on the monotonic clock.
    pub fn begin(&mut self, at: Duration) {
        writeln!(self.0.stdin.take().unwrap(), "{}", at.as_nanos()).unwrap();
    }

    /// Waits for a load's measurements.
    pub fn report<T: DeserializeOwned>(&mut self) -> T {
        serde_json::from_reader(std::io::BufReader::new(self.0.stdout.take().unwrap()))
            .expect("the load made no report")
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.0.wait().unwrap()
    }

    /// As [`Process::wait`], but its input stays open for a child that lives on.
    pub fn wait_for_exit(&mut self) {
        let input = self.0.stdin.take();
        self.wait();
        self.0.stdin = input;
    }

    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// For the calling thread alone; those it starts are ordinary.
pub fn be_realtime(realtime: bool) {
    let policy = if realtime { libc::SCHED_FIFO } else { libc::SCHED_OTHER };
    let parameters = libc::sched_param { sched_priority: realtime.into() };
    // SAFETY: the kernel only reads the structure.
    let failed = unsafe { libc::sched_setscheduler(0, policy | libc::SCHED_RESET_ON_FORK, &parameters) };
    assert_eq!(failed, 0, "SCHED_FIFO: {}", std::io::Error::last_os_error());
}
