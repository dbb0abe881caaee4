//! Notices of changes to the cgroups that paths are on, and to those above them.

use crate::cgroups;
use pathwarden_policies::CgroupPath;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Files that decide what a cgroup and those below it may use.
const LIMIT_FILES: [&str; 4] = ["cpu.max", "cpuset.cpus", "cpuset.cpus.partition", "cgroup.subtree_control"];

const EVENT_FILES: [&str; 3] = ["cgroup.events", "memory.events.local", "pids.events.local"];

#[derive(Default)]
pub struct Notices {
    /// These had their limits changed, which bears on all below them.
    pub subtrees: BTreeSet<CgroupPath>,
    /// These came or went.
    pub folders: BTreeSet<CgroupPath>,
    /// These gained their first process, lost their last, or were denied memory or a thread.
    pub stirred: BTreeSet<CgroupPath>,
}

#[derive(Default)]
struct Watch {
    users: usize,
    descriptor: Option<i32>,
}

pub struct Watcher {
    inotify: OwnedFd,
    watches: BTreeMap<CgroupPath, Watch>,
    cgroups: HashMap<i32, CgroupPath>,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, watches: BTreeMap::new(), cgroups: HashMap::new() })
    }

    /// Takes effect at [`Watcher::renew`]. Look at `cgroup` after that, not before, and no change is missed.
    pub fn watch(&mut self, cgroup: &CgroupPath) {
        cgroup.lineage().for_each(|above| self.watches.entry(above).or_default().users += 1);
    }

    pub fn unwatch(&mut self, cgroup: &CgroupPath) {
        for above in cgroup.lineage() {
            let Some(watch) = self.watches.get_mut(&above) else { continue };
            watch.users -= 1;
            if watch.users == 0 {
                let old = self.watches.remove(&above).and_then(|watch| watch.descriptor);
                self.forget(old);
            }
        }
    }

    /// Follows `cgroup` and its ancestors to the directories that now have their names, and says whether any was new.
    pub fn renew(&mut self, cgroup: &CgroupPath) -> bool {
        let mut any_was_new = false;
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MODIFY | WatchFlags::ONLYDIR;
        for above in cgroup.lineage().collect::<Vec<_>>().into_iter().rev() {
            let Some(watch) = self.watches.get_mut(&above) else { continue };
            let added = inotify::add_watch(&self.inotify, cgroups::folder(&above), flags);
            if added == Err(rustix::io::Errno::NOSPC) {
                tracing::error!(cgroup = %above, "cannot follow a cgroup: raise fs.inotify.max_user_watches");
            }
            let old = std::mem::replace(&mut watch.descriptor, added.ok());
            if old != added.ok() {
                self.forget(old);
                self.cgroups.extend(added.ok().map(|descriptor| (descriptor, above)));
                any_was_new = true;
            }
        }
        any_was_new
    }

    fn forget(&mut self, descriptor: Option<i32>) {
        let Some(descriptor) = descriptor else { return };
        self.cgroups.remove(&descriptor);
        // The kernel has dropped it already if the directory is gone.
        let _ = inotify::remove_watch(&self.inotify, descriptor);
    }

    pub fn drain(&self) -> Notices {
        /// A tenant can make events without end, and the loop has other work.
        const AT_ONCE: usize = 4096;

        let mut notices = Notices::default();
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        for count in 0.. {
            if count >= AT_ONCE && reader.is_buffer_empty() {
                break;
            }
            let Ok(event) = reader.next() else { break };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                notices.subtrees.insert(CgroupPath::root());
                notices.folders.insert(CgroupPath::root());
                notices.stirred.extend(self.watches.keys().cloned());
            }
            let name = event.file_name().and_then(|name| name.to_str().ok());
            let (Some(cgroup), Some(name)) = (self.cgroups.get(&event.wd()), name) else { continue };
            if event.events().contains(ReadFlags::ISDIR) {
                notices.folders.insert(cgroup.child(name));
            } else if LIMIT_FILES.contains(&name) {
                // A partition takes its CPUs from its siblings.
                let partition = cgroup.parent().filter(|_| name.ends_with("partition"));
                notices.subtrees.insert(partition.unwrap_or_else(|| cgroup.clone()));
            } else if EVENT_FILES.contains(&name) {
                notices.stirred.insert(cgroup.clone());
            }
        }
        notices
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
