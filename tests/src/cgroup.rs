use crate::{Process, ms, now, wait_until};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

#[derive(Debug, Clone)]
pub struct Cgroup(String);

impl Cgroup {
    pub fn root() -> Self {
        Self::at("/")
    }

    /// One that exists, or that something else will make.
    pub fn at(name: &str) -> Self {
        Self(format!("/{}", name.trim_start_matches('/')))
    }

    /// Makes it, with the controllers that its parent has.
    pub fn make(name: &str) -> Self {
        let cgroup = Self::at(name);
        if let Some((parent, _)) = name.trim_start_matches('/').rsplit_once('/') {
            let parent = Self::make(parent);
            for controller in parent.read("cgroup.controllers").split_whitespace() {
                parent.write("cgroup.subtree_control", &format!("+{controller}"));
            }
        }
        fs::create_dir_all(cgroup.folder()).unwrap();
        cgroup
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn folder(&self) -> PathBuf {
        format!("/sys/fs/cgroup{}", self.0).into()
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder().join(file))
            .unwrap_or_else(|error| panic!("{}/{file}: {error}", self.0))
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::write(self.folder().join(file), text)
            .unwrap_or_else(|error| panic!("{}/{file} < {text}: {error}", self.0));
    }

    pub fn with(self, file: &str, text: &str) -> Self {
        self.write(file, text);
        self
    }

    /// The number after `key` in one of its files.
    pub fn figure(&self, file: &str, key: &str) -> u64 {
        self.read(file).lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok()).unwrap()
    }

    /// CPU time by the kernel's own account.
    pub fn usage(&self) -> Duration {
        Duration::from_micros(self.figure("cpu.stat", "usage_usec"))
    }

    pub fn is_populated(&self) -> bool {
        self.figure("cgroup.events", "populated") == 1
    }

    pub fn adopt(&self, process: &Process) {
        self.write("cgroup.procs", &process.id().to_string());
    }

    /// Starts `load ARGUMENTS` in here. It waits for [`Process::begin`].
    pub fn prepare(&self, arguments: &str) -> Process {
        let process = Process::load(arguments);
        self.adopt(&process);
        process
    }

    pub fn run(&self, arguments: &str) -> Process {
        let mut process = self.prepare(arguments);
        process.begin(now());
        process
    }

    /// A shell that moves in here, and then runs `script`.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["-c", &format!("echo $$ >{}/cgroup.procs; {script}", self.folder().display())])
            .current_dir("/run");
        command
    }

    pub fn script(&self, script: &str) -> Process {
        Process::spawn(&mut self.command(script))
    }

    /// Starts `load hold WHAT` in here, and waits until it holds that.
    pub fn hold(&self, what: &str) -> Process {
        let mut process = self.run(&format!("hold {what}"));
        process.await_word();
        process
    }

    /// Starts `load serve ARGUMENTS` in here, and waits until it listens.
    pub fn serve(&self, arguments: &str) -> Process {
        let mut process = self.run(&format!("serve {arguments}"));
        process.await_word();
        process
    }

    pub fn spin(&self, threads: usize) -> Process {
        self.run(&format!("spin {threads}"))
    }

    /// Starts spinners outside, where no small budget slows their making, and moves them in.
    pub fn crowd(&self, threads: usize) -> Process {
        let process = Self::make("nursery").spin(threads);
        let tasks = format!("/proc/{}/task", process.id());
        let is_runnable =
            |task: &fs::DirEntry| fs::read_to_string(task.path().join("stat")).unwrap().contains(") R ");
        wait_until("all threads are runnable", ms(120_000), || {
            let tasks: Vec<_> = fs::read_dir(&tasks).unwrap().flatten().collect();
            tasks.len() == threads && tasks.iter().all(is_runnable)
        });
        self.adopt(&process);
        process
    }

    /// Kills everything in it, and returns how long that took.
    pub fn kill(&self) -> Duration {
        self.write("cgroup.kill", "1");
        wait_until("a killed cgroup is empty", ms(120_000), || !self.is_populated())
    }

    pub fn remove(&self) {
        self.kill();
        self.children().iter().for_each(Self::remove);
        fs::remove_dir(self.folder()).unwrap();
    }

    pub fn children(&self) -> Vec<Self> {
        let folders = fs::read_dir(self.folder()).unwrap().flatten().filter(|entry| entry.path().is_dir());
        folders.map(|entry| Self::at(&format!("{}/{}", self.0, entry.file_name().display()))).collect()
    }
}

pub(crate) fn remove_all() {
    // On a host, that one holds the test itself.
    Cgroup::root().children().iter().filter(|child| child.name() != "/init.scope").for_each(Cgroup::remove);
    Cgroup::root().write("cgroup.subtree_control", "-cpu -cpuset -pids -memory -io");
}

/// The CPUs that each cgroup uses over `span`, once the load has had a fifth of that to settle.
pub fn shares(cgroups: &[&Cgroup], span: Duration) -> Vec<f64> {
    let read = || cgroups.iter().map(|cgroup| (cgroup.usage(), now())).collect::<Vec<_>>();
    std::thread::sleep(span / 5);
    let before = read();
    std::thread::sleep(span);
    before
        .iter()
        .zip(read())
        .map(|(before, after)| (after.0 - before.0).div_duration_f64(after.1 - before.1))
        .collect()
}
