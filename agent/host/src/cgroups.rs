//! Reading the cgroup v2 tree.

use pathwarden_policies::CgroupPath;
use pathwarden_policies::workloads::holds_workloads;
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub fn folder(cgroup: &CgroupPath) -> PathBuf {
    [CgroupPath::MOUNT, cgroup.as_str()].concat().into()
}

/// A cgroup that is made again has another id.
pub fn id(cgroup: &CgroupPath) -> Option<u64> {
    fs::metadata(folder(cgroup)).ok().filter(fs::Metadata::is_dir).map(|found| found.ino())
}

pub fn read_file(file: PathBuf) -> Option<String> {
    // These files state no size, and the default would read them in small steps.
    let mut text = String::with_capacity(4096);
    fs::File::open(file).ok()?.take(u64::MAX).read_to_string(&mut text).ok()?;
    Some(text)
}

/// `None` where the cgroup or its controller is absent.
pub fn read(cgroup: &CgroupPath, file: &str) -> Option<String> {
    read_file(folder(cgroup).join(file))
}

/// Each number in `text` that follows the word `label`, after a space or an equals sign.
pub fn figures<'a>(text: &'a str, label: &'a str) -> impl Iterator<Item = u64> + 'a {
    let after = move |(at, _)| {
        let rest = text[at + label.len()..]
            .strip_prefix([' ', '='])
            .filter(|_| at == 0 || text[..at].ends_with([' ', '\n']))?;
        rest.split([' ', '\n']).next()?.parse().ok()
    };
    text.match_indices(label).filter_map(after)
}

/// The first number after `label` in a file.
pub fn figure(cgroup: &CgroupPath, file: &str, label: &str) -> Option<u64> {
    figures(&read(cgroup, file)?, label).next()
}

/// The number that is all of a file.
pub fn number(cgroup: &CgroupPath, file: &str) -> Option<u64> {
    read(cgroup, file)?.trim().parse().ok()
}

/// Who made `cgroup`. One that was only delegated to a user keeps this file from them.
pub fn maker(cgroup: &CgroupPath) -> Option<u32> {
    Some(fs::metadata(folder(cgroup).join("cgroup.kill")).ok()?.uid())
}

pub fn children(cgroup: &CgroupPath) -> Vec<CgroupPath> {
    let entries = fs::read_dir(folder(cgroup)).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.filter_map(|entry| Some(cgroup.child(entry.file_name().to_str()?))).collect()
}

/// Visits `cgroup` and each one below it that can be a workload, before its children are listed.
pub fn walk_workloads(cgroup: &CgroupPath, visit: &mut impl FnMut(&CgroupPath)) {
    if maker(cgroup).is_some_and(|maker| maker != 0) {
        return;
    }
    visit(cgroup);
    if holds_workloads(cgroup) {
        children(cgroup).iter().for_each(|child| walk_workloads(child, visit));
    }
}
