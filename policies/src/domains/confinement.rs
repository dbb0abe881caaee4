//! How `pathctl run` confines a domain that it starts.

use crate::{Invalid, KeyError, Keys, PathName, invalid};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

/// systemd's table of ids leaves these unused, between containers' ranges and the foreign one.
const OWN_IDS: Range<u32> = 0x7000_0000..0x7ffe_0000;
const KEYS: [&str; 3] = ["domain.user", "domain.read", "domain.write"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Confinement {
    /// A name or a number. Without one, it has [`Confinement::own_id`].
    pub user: Option<String>,
    pub read: BTreeSet<PathBuf>,
    pub write: BTreeSet<PathBuf>,
}

fn parse_place(text: &str) -> Result<PathBuf, Invalid> {
    if !text.starts_with('/') {
        invalid!("{text:?} does not start with /");
    }
    Ok(text.into())
}

impl Confinement {
    pub(super) fn read(keys: &Keys) -> Result<Self, KeyError> {
        let [user, read, write] = KEYS;
        Ok(Self {
            user: keys.read(user, |text| Ok(text.trim().to_owned()))?,
            read: keys.read_list(read, parse_place)?,
            write: keys.read_list(write, parse_place)?,
        })
    }

    /// The uid and gid of a domain. They follow from its name, so that its files are still its own next time.
    pub fn own_id(name: &PathName) -> u32 {
        OWN_IDS.start + crc32fast::hash(name.as_str().as_bytes()) % (OWN_IDS.end - OWN_IDS.start)
    }

    /// For `keys` that are not those of a job that is about to start.
    pub fn refuse_in(keys: &Keys) -> Result<(), KeyError> {
        KEYS.into_iter().find(|key| keys.contains_key(*key)).map_or(Ok(()), |key| {
            Err(KeyError::new(key, "a domain is confined as it starts, so only `pathctl run` takes this"))
        })
    }
}
