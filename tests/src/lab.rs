use crate::{Cgroup, cgroup, ms, wait_until};
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

const TRACING: &str = "/sys/kernel/tracing";
const PROGRAMS: &str = "/usr/local/bin";

/// The name of the sched_ext scheduler in force, by the kernel's word.
pub fn scheduler() -> Option<String> {
    fs::read_to_string("/sys/kernel/sched_ext/root/ops").ok().map(|name| name.trim().to_owned())
}

/// The time that any task has run, summed over CPUs.
pub fn busy_time() -> Duration {
    let statistics = fs::read_to_string("/proc/schedstat").unwrap();
    let cpus = statistics.lines().filter(|line| line.starts_with("cpu"));
    cpus.map(|line| Duration::from_nanos(line.split(' ').nth(7).unwrap().parse().unwrap())).sum()
}

fn is_whole_host() -> bool {
    Path::new("/host").exists()
}

/// Where the guest sees a file of the machine that runs it.
pub fn outside(file: &str) -> String {
    if is_whole_host() { format!("/host{file}") } else { file.to_owned() }
}

/// One of the files that `make build` leaves.
pub(crate) fn built(name: &str) -> PathBuf {
    let me = std::env::current_exe().unwrap();
    me.ancestors()
        .skip(1)
        .map(|folder| folder.join(name))
        .find(|file| file.is_file())
        .expect("run `make build` first")
}

/// Copies the programs into the guest's memory, where no timing waits on the host's disk.
fn install_programs() {
    // A whole host gets the other two from the package.
    let names = if is_whole_host() { &["load"][..] } else { &["pathwarden", "pathctl", "load"] };
    for name in names {
        fs::copy(built(name), Path::new(PROGRAMS).join(name)).unwrap();
        crate::shell(&format!("{name} --help"));
    }
    fs::copy(outside(concat!(env!("OUT_DIR"), "/cgi")), Path::new(PROGRAMS).join("cgi")).unwrap();
    // On an ejection, the kernel describes the waiting tasks here.
    crate::shell(&format!("mountpoint -q {TRACING} || mount -t tracefs none {TRACING}"));
    let _ = fs::write(format!("{TRACING}/events/sched_ext/sched_ext_dump/enable"), "1");
    // The kernel is still busy with its own start.
    std::thread::sleep(ms(if is_whole_host() { 0 } else { 3000 }));
}

/// A clean guest for one test. When dropped it is cleaned again, and the test fails if the kernel
/// warned or ejected the scheduler meanwhile.
pub struct Lab {
    kernel_log: File,
    ejection_expected: bool,
}

impl Lab {
    /// With the cpu and cpuset controllers on for the cgroups under the root.
    pub fn start() -> Self {
        let lab = Self::without_controllers();
        Cgroup::root().write("cgroup.subtree_control", "+cpu +cpuset");
        lab
    }

    /// With those that count memory, threads and I/O as well.
    pub fn with_all_controllers() -> Self {
        let lab = Self::start();
        Cgroup::root().write("cgroup.subtree_control", "+memory +pids +io");
        lab
    }

    /// A block device in memory.
    pub fn disk(&self) -> &'static str {
        crate::shell("modprobe brd rd_nr=1 rd_size=65536");
        "/dev/ram0"
    }

    pub fn without_controllers() -> Self {
        static INSTALL: Once = Once::new();
        assert!(std::env::var_os("PATHWARDEN_GUEST").is_some(), "this runs only in the guest: use make");
        INSTALL.call_once(install_programs);
        let mut kernel_log =
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").unwrap();
        kernel_log.seek(SeekFrom::End(0)).unwrap();
        fs::write(format!("{TRACING}/trace"), "").unwrap();
        Self { kernel_log, ejection_expected: false }
    }

    pub fn expect_ejection(&mut self) {
        self.ejection_expected = true;
    }

    pub fn cpus(&self) -> usize {
        fs::read_to_string("/proc/cpuinfo").unwrap().matches("processor\t").count()
    }

    /// Writes a file in the agent's configuration folder.
    pub fn configure(&self, name: &str, text: &str) {
        fs::create_dir_all("/etc/pathwarden").unwrap();
        fs::write(Path::new("/etc/pathwarden").join(name), text).unwrap();
    }

    pub fn set_online(&self, cpu: usize, online: bool) {
        fs::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), if online { "1" } else { "0" })
            .unwrap();
    }

    fn complaints(&mut self) -> Vec<String> {
        let mut record = [0; 8192];
        let mut complaints = Vec::new();
        loop {
            let line = match self.kernel_log.read(&mut record) {
                Ok(length) => String::from_utf8_lossy(&record[..length]).into_owned(),
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return complaints,
                Err(error) => format!("WARNING: the kernel's log overflowed ({error})"),
            };
            let warned = [
                "WARNING:",
                "BUG:",
                "Oops",
                "detected stall",
                "blocked for more than",
                "zero slice",
                "arena",
            ];
            let ejected = line.contains("sched_ext")
                && line.contains("disabled (")
                && !line.contains("unregistered from user space");
            if warned.iter().any(|mark| line.contains(mark))
                || (ejected && !self.ejection_expected)
                || !complaints.is_empty()
            {
                complaints.push(line);
            }
        }
    }

    fn clean(&self) {
        let _ = fs::remove_dir_all("/sys/fs/bpf/pathwarden");
        let _ = fs::remove_dir_all("/sys/fs/bpf/pathwarden-accounts");
        let _ = fs::remove_dir_all(crate::wire::GATE_PINS);
        wait_until("the scheduler is gone", ms(60_000), || scheduler().is_none());
        // The kernel frees its maps later, which takes CPU time from whatever is measured next.
        std::thread::sleep(ms(700));
        for entry in fs::read_dir("/sys/devices/system/cpu").unwrap() {
            let _ = fs::write(entry.unwrap().path().join("online"), "1");
        }
        if !Path::new("/run/systemd/system").exists() {
            cgroup::remove_all();
        }
        for folder in ["/etc/pathwarden", "/var/lib/pathwarden", "/run/pathwarden"] {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.clean();
        let complaints = self.complaints();
        if complaints.is_empty() {
            return;
        }
        let dump = fs::read_to_string(format!("{TRACING}/trace")).unwrap_or_default();
        let dump = dump.lines().filter_map(|line| Some(line.split_once("sched_ext_dump: ")?.1));
        let lines = complaints.iter().take(40).map(|line| line.trim_end()).chain(dump.take(400));
        eprintln!("{}", lines.collect::<Vec<_>>().join("\n"));
        assert!(std::thread::panicking(), "the kernel complained: {}", complaints[0]);
    }
}
