//! Having the kernel answer every SYN in a network namespace with a cookie. The setting is noted
//! first in the runtime folder, so that it is put back after a crash too.

use crate::{RUNTIME_DIR, numbered_files, unless_missing};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const SETTING: &str = "/proc/sys/net/ipv4/tcp_syncookies";
const ALWAYS: &str = "2\n";

fn notes() -> PathBuf {
    Path::new(RUNTIME_DIR).join("cookies")
}

/// Does `work` in the namespace with this inode, unless no process is in that any more.
fn within(inode: u64, work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
    let processes = fs::read_dir("/proc")?.flatten().map(|process| process.path());
    let open = |process: PathBuf| File::open(process.join("ns/net")).ok();
    let mut namespaces = std::iter::once("/proc/self".into()).chain(processes).filter_map(open);
    let Some(namespace) = namespaces.find(|file| file.metadata().is_ok_and(|found| found.ino() == inode))
    else {
        return Ok(());
    };
    let visit = || {
        rustix::thread::move_into_link_name_space(
            namespace.as_fd(),
            Some(rustix::thread::LinkNameSpaceType::Network),
        )
        .map_err(Into::into)
        .and_then(|()| work())
    };
    std::thread::scope(|scope| {
        let visitor = std::thread::Builder::new().spawn_scoped(scope, visit)?;
        visitor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub fn turn_on(inode: u64) -> io::Result<()> {
    within(inode, || match fs::read_to_string(SETTING)? {
        original if original == ALWAYS => Ok(()),
        original => {
            fs::create_dir_all(notes())?;
            fs::write(notes().join(inode.to_string()), original)?;
            fs::write(SETTING, ALWAYS)
        }
    })
}

/// A value that somebody else has set since stays.
pub fn give_back(inode: u64) -> io::Result<()> {
    let note = notes().join(inode.to_string());
    if let Ok(original) = fs::read(&note) {
        within(inode, || {
            if fs::read_to_string(SETTING)? == ALWAYS { fs::write(SETTING, original) } else { Ok(()) }
        })?;
    }
    unless_missing(fs::remove_file(note))
}

/// The namespaces in which they have been turned on.
pub fn borrowed() -> Vec<u64> {
    numbered_files(&notes())
}
