//! The cgroup files that limits act through. They are borrowed: only ever tightened, and noted first
//! in the runtime folder, so that `pathctl off` can put them back with the agent dead.

use crate::{RUNTIME_DIR, cgroups, systemd, unless_missing};
use pathwarden_policies::{Bandwidth, CgroupPath};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use strum::{EnumIter, IntoStaticStr};

const CAP_PERIOD: Duration = Duration::from_millis(100);

/// Each is a most: of bytes, threads or billionths of a CPU. A frozen cgroup's is zero.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, EnumIter, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
pub enum Knob {
    #[strum(serialize = "memory.max")]
    MemoryMax,
    #[strum(serialize = "memory.high")]
    MemoryHigh,
    #[strum(serialize = "pids.max")]
    PidsMax,
    #[strum(serialize = "cpu.max")]
    CpuMax,
    #[strum(serialize = "cgroup.freeze")]
    Freeze,
}

pub type Knobs = BTreeMap<Knob, u64>;

impl Knob {
    pub fn file(self) -> &'static str {
        self.into()
    }

    pub fn controller(self) -> Option<&'static str> {
        self.file().split('.').next().filter(|_| self != Self::Freeze)
    }

    fn text(self, cgroup: &CgroupPath) -> String {
        cgroups::read(cgroup, self.file()).map_or_else(|| "max".to_owned(), |text| text.trim().to_owned())
    }

    fn parse(self, text: &str) -> Option<u64> {
        let mut numbers = text.split(' ').map(|number| number.parse::<u64>().ok());
        let first = numbers.next()??;
        match self {
            Self::Freeze => (first == 1).then_some(0),
            Self::CpuMax => Some(
                Bandwidth::of(Duration::from_micros(first), Duration::from_micros(numbers.next()??))
                    .billionths(),
            ),
            _ => Some(first),
        }
    }

    fn spell(self, most: u64) -> String {
        match self {
            Self::Freeze => "1".to_owned(),
            Self::CpuMax => {
                // The kernel takes no quota below 1 ms.
                let period =
                    if most < Bandwidth::percent(1).billionths() { CAP_PERIOD * 10 } else { CAP_PERIOD };
                format!(
                    "{} {}",
                    Bandwidth::from_billionths(most).over(period).as_micros(),
                    period.as_micros()
                )
            }
            _ => most.to_string(),
        }
    }

    /// `None` where nothing is set.
    pub fn read(self, cgroup: &CgroupPath) -> Option<u64> {
        self.parse(&self.text(cgroup))
    }

    /// Whether `text` is what the kernel would show for `most`, which it rounds to pages or microseconds.
    fn shows(self, text: &str, most: u64) -> bool {
        let rounding = if self == Self::PidsMax { 0 } else { 1 << 17 };
        self.parse(text).is_some_and(|shown| shown.abs_diff(most) <= rounding)
    }

    fn turn(self, cgroup: &CgroupPath, text: &str) -> io::Result<()> {
        let Some(unit) = systemd::unit_of(cgroup) else {
            // Without this flag, the writer reclaims the memory that is over the new limit.
            let file = File::options()
                .write(true)
                .custom_flags(libc::O_NONBLOCK)
                .open(cgroups::folder(cgroup).join(self.file()));
            return file?.write_all(text.as_bytes());
        };
        let most = self.parse(text);
        let Some(property) = self.property() else {
            return systemd::control(&[if most.is_some() { "freeze" } else { "thaw" }], &[unit]);
        };
        let value = match self {
            Self::CpuMax => most.map(|most| format!("{:.2}%", most as f64 / 1e7)).unwrap_or_default(),
            _ => most.map_or_else(|| "infinity".to_owned(), |most| most.to_string()),
        };
        systemd::set(unit, property, &value)
    }

    /// Whether its value may be one that systemd was asked for, and did not confirm.
    fn is_pending(self, cgroup: &CgroupPath) -> bool {
        let unit = systemd::unit_of(cgroup);
        unit.zip(self.property()).is_some_and(|(unit, property)| systemd::is_pending(unit, property))
    }

    fn property(self) -> Option<&'static str> {
        match self {
            Self::MemoryMax => Some("MemoryMax"),
            Self::MemoryHigh => Some("MemoryHigh"),
            Self::PidsMax => Some("TasksMax"),
            Self::CpuMax => Some("CPUQuota"),
            Self::Freeze => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Loan {
    cgroup: CgroupPath,
    id: u64,
    knob: Knob,
    original: String,
    set: u64,
}

/// Those that systemd gave no answer about as they were repaid. A new agent finds them by their files.
fn overdue() -> MutexGuard<'static, Vec<Loan>> {
    static OVERDUE: Mutex<Vec<Loan>> = Mutex::new(Vec::new());
    OVERDUE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn loans() -> PathBuf {
    Path::new(RUNTIME_DIR).join("borrowed")
}

fn loan_file(id: u64, knob: Knob) -> PathBuf {
    loans().join(format!("{id}-{}", knob.file()))
}

impl Loan {
    fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    fn write(&self) -> io::Result<()> {
        fs::write(loan_file(self.id, self.knob), serde_json::to_vec(self)?)
    }

    /// A value that somebody else has set since stays. A unit's properties outlive its cgroup.
    fn repay(self) -> io::Result<()> {
        let Self { cgroup, id, knob, original, set } = &self;
        let is_gone = cgroups::id(cgroup) != Some(*id);
        let is_ours = match is_gone {
            true => systemd::unit_of(cgroup).is_some(),
            false => knob.shows(&knob.text(cgroup), *set) || knob.is_pending(cgroup),
        };
        let turned = if is_ours { knob.turn(cgroup, original) } else { Ok(()) };
        if systemd::is_unanswered(&turned) {
            overdue().push(self);
            return turned;
        }
        // A unit that has gone altogether has nothing to put back.
        if !is_gone {
            turned?;
        }
        systemd::unit_of(cgroup)
            .zip(knob.property())
            .map(|(unit, property)| systemd::withdraw(unit, property))
            .transpose()?;
        unless_missing(fs::remove_file(loan_file(*id, *knob)))
    }
}

/// Sets `knob` to `most`, unless it was tighter before it was borrowed.
pub fn tighten(cgroup: &CgroupPath, id: u64, knob: Knob, most: u64) -> io::Result<()> {
    // What an earlier loan has left there would look like the unit's own.
    let earlier =
        Vec::from_iter(overdue().extract_if(.., |loan| loan.cgroup == *cgroup && loan.knob == knob));
    earlier.into_iter().try_for_each(Loan::repay)?;
    let (file, present, is_pending) = (loan_file(id, knob), knob.text(cgroup), knob.is_pending(cgroup));
    let standing = Loan::read(&file).filter(|loan| is_pending || knob.shows(&present, loan.set));
    if !is_pending && standing.as_ref().is_some_and(|loan| loan.set == most) {
        return Ok(());
    }
    let original = standing.as_ref().map_or(present, |loan| loan.original.clone());
    if knob.parse(&original).is_some_and(|own| own <= most) {
        return give_back(id, knob);
    }
    fs::create_dir_all(loans())?;
    Loan { cgroup: cgroup.clone(), id, knob, original, set: most }.write()?;
    // With a note of a value that was never set, the one that stays would look like somebody else's.
    knob.turn(cgroup, &knob.spell(most)).inspect_err(|_| drop(standing.map(|loan| loan.write())))
}

pub fn give_back(id: u64, knob: Knob) -> io::Result<()> {
    Loan::read(&loan_file(id, knob)).map_or(Ok(()), Loan::repay)
}

pub fn are_overdue() -> bool {
    !overdue().is_empty()
}

/// Gives back what systemd was too slow for, and stops if it still is.
pub fn give_back_overdue() -> io::Result<()> {
    std::iter::from_fn(|| overdue().pop()).try_for_each(Loan::repay)
}

/// Gives back every knob but those on a living cgroup that are still `wanted`.
pub fn give_back_unless(wanted: impl Fn(u64, Knob) -> bool) -> io::Result<()> {
    let all = fs::read_dir(loans()).into_iter().flatten().filter_map(|entry| Loan::read(&entry.ok()?.path()));
    let unwanted =
        all.filter(|loan| !wanted(loan.id, loan.knob) || cgroups::id(&loan.cgroup) != Some(loan.id));
    unwanted.map(Loan::repay).fold(Ok(()), Result::and)
}
