//! The cgroups that systemd manages, which are changed only through it.
//!
//! systemd keeps each property that is set in a drop-in, which would hide later edits to the unit's
//! own file. So what was there before is noted, and put back with the property.

use crate::{RUNTIME_DIR, output_of, unless_missing};
use pathwarden_policies::CgroupPath;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io};

/// systemd enables the cpu controller when it is given a quota to keep.
const COUNTERS: [(&str, &str); 3] =
    [("memory", "MemoryAccounting"), ("pids", "TasksAccounting"), ("io", "IOAccounting")];

const WEIGHTS_UNIT: &str = "pathwarden-weights.service";

/// The agent's loop waits this long for systemd.
const PATIENCE: Duration = Duration::from_secs(5);

static IS_BEHIND: AtomicBool = AtomicBool::new(false);

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// Whether systemd decides which controllers the cgroups in `cgroup` have.
pub fn divides(cgroup: &CgroupPath) -> bool {
    cgroup.is_slice() && is_running()
}

/// The system unit whose cgroup this is.
pub fn unit_of(cgroup: &CgroupPath) -> Option<&str> {
    cgroup.unit().filter(|_| is_running())
}

/// Whether systemd gave no answer in time, so that it may or may not have done what was asked.
pub fn is_unanswered(outcome: &io::Result<()>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut)
}

/// Runs `systemctl COMMAND… -- OPERAND…`.
pub fn control(command: &[&str], operands: &[&str]) -> io::Result<()> {
    let (mut systemctl, began) = (Command::new("systemctl"), Instant::now());
    systemctl
        .args(command)
        .arg("--")
        .args(operands)
        .env("SYSTEMD_BUS_TIMEOUT", PATIENCE.as_secs().to_string());
    output_of(&mut systemctl).map(drop).map_err(|error| match began.elapsed() < PATIENCE {
        true => error,
        false => io::Error::new(io::ErrorKind::TimedOut, error),
    })
}

/// Without the cpu controller, the stock scheduler shares the CPU among sessions, and so among services.
/// Ours would share it among threads. One unit with a weight makes systemd give all its siblings the controller.
pub fn weigh_services() -> io::Result<()> {
    let read = |file| fs::read_to_string(file).unwrap_or_default();
    let has_controller = read("/sys/fs/cgroup/system.slice/cgroup.subtree_control")
        .split_whitespace()
        .any(|name| name == "cpu");
    if !is_running()
        || has_controller
        || is_transient(WEIGHTS_UNIT)
        || read("/proc/sys/kernel/sched_autogroup_enabled").trim() != "1"
    {
        return Ok(());
    }
    let mut command = Command::new("systemd-run");
    command.args(["--quiet", "--collect", "--remain-after-exit", "--no-block", "--unit", WEIGHTS_UNIT]);
    command.args(["--property=CPUWeight=100", "--property=DefaultDependencies=no"]);
    output_of(command.args(["--description=Equal CPU weights for services", "/bin/true"])).map(drop)
}

pub fn stop_weighing_services() -> io::Result<()> {
    if is_transient(WEIGHTS_UNIT) { control(&["stop", "--no-block"], &[WEIGHTS_UNIT]) } else { Ok(()) }
}

fn is_transient(unit: &str) -> bool {
    Path::new("/run/systemd/transient").join(unit).exists()
}

/// A property that has been set, and its drop-in's text before and since.
#[derive(Serialize, Deserialize)]
struct Note {
    unit: String,
    before: Option<String>,
    since: Option<String>,
    /// systemd has been asked, and has not answered.
    #[serde(default)]
    is_pending: bool,
}

fn notes() -> PathBuf {
    Path::new(RUNTIME_DIR).join("properties")
}

impl Note {
    /// A unit's name can be as long as a file's.
    fn file(unit: &str, property: &str) -> PathBuf {
        notes().join(property).join(unit)
    }

    fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    fn accounts_for(&self, drop_in: Option<&String>) -> bool {
        self.is_pending || self.since.as_ref() == drop_in
    }
}

fn drop_in(unit: &str, property: &str) -> PathBuf {
    let folder = if is_transient(unit) { "transient" } else { "system.control" };
    format!("/run/systemd/{folder}/{unit}.d/50-{property}.conf").into()
}

/// Whether the property may have the value that was last asked for, or still the one before.
pub fn is_pending(unit: &str, property: &str) -> bool {
    Note::read(&Note::file(unit, property)).is_some_and(|note| note.is_pending)
}

/// Sets a property until [`withdraw`], or the next boot.
pub fn set(unit: &str, property: &str, value: &str) -> io::Result<()> {
    let (file, present) = (Note::file(unit, property), || fs::read_to_string(drop_in(unit, property)).ok());
    let before = Note::read(&file)
        .filter(|note| note.accounts_for(present().as_ref()))
        .map_or_else(present, |note| note.before);
    let note = |is_pending| {
        let note = Note { unit: unit.to_owned(), before: before.clone(), since: present(), is_pending };
        fs::write(&file, serde_json::to_vec(&note)?)
    };
    fs::create_dir_all(notes().join(property))?;
    note(true)?;
    let outcome = control(&["set-property", "--runtime"], &[unit, &format!("{property}={value}")]);
    note(is_unanswered(&outcome)).and(outcome)
}

/// Puts back the drop-in of a property that has its old value again, unless somebody has set it since.
pub fn withdraw(unit: &str, property: &str) -> io::Result<()> {
    let (file, drop_in) = (Note::file(unit, property), drop_in(unit, property));
    let Some(note) = Note::read(&file) else { return Ok(()) };
    if fs::read_to_string(&drop_in).is_ok_and(|text| note.accounts_for(Some(&text))) {
        note.before.map_or_else(|| fs::remove_file(&drop_in), |text| fs::write(&drop_in, text))?;
        // It stays if it has others in it.
        let _ = drop_in.parent().map(fs::remove_dir);
        IS_BEHIND.store(true, Relaxed);
    }
    unless_missing(fs::remove_file(file))
}

/// Whether systemd has yet to see that a drop-in was withdrawn. Until it does, it warns of a changed unit.
pub fn is_behind() -> bool {
    IS_BEHIND.load(Relaxed)
}

pub fn catch_up() -> io::Result<()> {
    let is_due = IS_BEHIND.swap(false, Relaxed);
    if is_due { output_of(Command::new("systemctl").arg("daemon-reload")).map(drop) } else { Ok(()) }
}

/// Has systemd give `unit` a controller that only counts.
pub fn count(unit: &str, controller: &str) -> io::Result<()> {
    COUNTERS
        .iter()
        .filter(|pair| pair.0 == controller)
        .try_for_each(|(_, property)| set(unit, property, "yes"))
}

/// Undoes [`count`], for one unit or for all.
pub fn stop_counting(only: Option<&str>) -> io::Result<()> {
    COUNTERS.iter().try_for_each(|(_, property)| {
        let files = match only {
            Some(unit) => vec![Note::file(unit, property)],
            None => fs::read_dir(notes().join(property))
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
                .collect(),
        };
        files.iter().filter_map(|file| Note::read(file)).try_for_each(|Note { unit, .. }| {
            // A unit that has gone altogether has nothing to put back.
            let _ = set(&unit, property, "no");
            withdraw(&unit, property)
        })
    })
}
