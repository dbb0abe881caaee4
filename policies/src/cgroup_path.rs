use crate::{Invalid, PathName, invalid, text_type};
use serde::{Deserialize, Serialize};
use std::str::FromStr;

/// A cgroup, spelled from the root of the cgroup v2 tree, as in `/proc/PID/cgroup`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct CgroupPath(String);

text_type!(CgroupPath);

const MAX_LENGTH: usize = 4000;
const MAX_NAME_LENGTH: usize = 255;
const NOWHERE: &str = "/\n/";
/// The kinds of unit that have a cgroup.
pub(crate) const UNIT_TYPES: [&str; 6] = ["service", "scope", "slice", "socket", "mount", "swap"];

impl CgroupPath {
    pub const MOUNT: &str = "/sys/fs/cgroup";

    pub fn root() -> Self {
        Self("/".to_owned())
    }

    /// Where a path stands while its selector matches nothing. No cgroup has a newline in its name.
    pub fn nowhere(path: &PathName) -> Self {
        Self(format!("{NOWHERE}{path}"))
    }

    pub fn is_nowhere(&self) -> bool {
        self.0.starts_with(NOWHERE)
    }

    /// Whether it and all above it are named as systemd's slices are.
    pub fn is_slice(&self) -> bool {
        self.0.split('/').all(|name| name.is_empty() || name.ends_with(".slice"))
    }

    /// The system unit that would have this cgroup.
    pub fn unit(&self) -> Option<&str> {
        let is_unit = UNIT_TYPES.contains(&self.leaf().rsplit_once('.')?.1) && self.parent()?.is_slice();
        // systemd puts an underscore before a name that could be taken for one of the kernel's files.
        is_unit.then(|| self.leaf().strip_prefix('_').unwrap_or(self.leaf()))
    }

    pub fn is_root(&self) -> bool {
        self.0 == "/"
    }

    pub fn parent(&self) -> Option<Self> {
        match self.0.rsplit_once('/')? {
            (_, "") => None,
            ("", _) => Some(Self::root()),
            (parent, _) => Some(Self(parent.to_owned())),
        }
    }

    /// This cgroup, then each one above it up to the root.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// The cgroup for the directory entry `name`.
    pub fn child(&self, name: &str) -> Self {
        Self(format!("{}/{name}", self.0.trim_end_matches('/')))
    }

    /// The child that belongs to a path. The kernel's own files all have a dot in their names.
    pub fn child_for(&self, path: &PathName) -> Self {
        let escape = if path.as_str().contains('.') { "_" } else { "" };
        self.child(&format!("{escape}{path}"))
    }

    /// The last part of its name.
    pub fn leaf(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// Whether this is `outer` or below it.
    pub fn is_within(&self, outer: &Self) -> bool {
        let rest = self.0.strip_prefix(outer.0.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// The range that holds exactly the cgroups below this one, in an ordered collection.
    pub fn descendants(&self) -> (std::ops::Bound<Self>, std::ops::Bound<Self>) {
        let stem = self.0.trim_end_matches('/');
        let bound = |next: char| std::ops::Bound::Excluded(Self(format!("{stem}{next}")));
        (bound('/'), bound('0'))
    }
}

impl FromStr for CgroupPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let inside = text.strip_prefix(Self::MOUNT).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let names: Vec<&str> = inside.unwrap_or(text).split('/').filter(|name| !name.is_empty()).collect();
        if text.len() > MAX_LENGTH || names.iter().any(|name| name.len() > MAX_NAME_LENGTH) {
            invalid!("a cgroup has at most {MAX_LENGTH} bytes, and {MAX_NAME_LENGTH} between slashes");
        }
        if text.contains(char::is_control) || names.iter().any(|name| matches!(*name, "." | "..")) {
            invalid!("{text:?} is not a cgroup: it may not hold \".\", \"..\" or control characters");
        }
        Ok(Self(format!("/{}", names.join("/"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn cgroup(text: &str) -> CgroupPath {
        text.parse().unwrap()
    }

    #[test]
    fn every_usual_spelling_names_the_same_cgroup() {
        for text in ["/a/b", "a/b", "/a//b/", " /a/b ", "/sys/fs/cgroup/a/b"] {
            assert_eq!(cgroup(text).as_str(), "/a/b");
        }
        assert!("/a/../b".parse::<CgroupPath>().is_err());
    }

    #[test]
    fn descendants_leave_out_siblings_with_a_common_prefix() {
        let all: BTreeSet<_> = ["/", "/a", "/a-b", "/a/b", "/a/b/c", "/a0", "/ab"].map(cgroup).into();
        let below: Vec<_> = all.range(cgroup("/a").descendants()).map(CgroupPath::as_str).collect();
        assert_eq!(below, ["/a/b", "/a/b/c"]);
        assert_eq!(all.range(CgroupPath::root().descendants()).count(), 6);
    }
}
