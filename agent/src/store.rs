//! What the agent keeps on disk; docs/settings.md gives the format.
//!
//! Every change replaces exactly one file, by rename, so a crash leaves the old or the new. A file
//! that cannot be read is reported, and never written over.

use crate::record::{Birth, Kind, Record};
use anyhow::{Context, Result, ensure};
use pathwarden_host::{self as host, unless_missing};
use pathwarden_policies::config::SourceFile;
use pathwarden_policies::owners::OwnerSettings;
use pathwarden_policies::{Invalid, OwnerName, PathName, PathSettings, Settings};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

const VERSION: u32 = 1;
const SCRATCH_PREFIX: &str = ".new-";

/// A name that records are kept under.
pub trait Name: Display + Ord + FromStr<Err = Invalid> {
    type Settings: Settings;
    const FOLDER: &str;
}

impl Name for PathName {
    type Settings = PathSettings;
    const FOLDER: &str = "paths";
}

impl Name for OwnerName {
    type Settings = OwnerSettings;
    const FOLDER: &str = "owners";
}

/// The files as they last loaded without fault.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GoodConfig {
    pub files: Vec<SourceFile>,
    pub born: BTreeMap<PathName, Birth>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

pub fn read<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let bytes = fs::read(file)?;
    let Versioned { version, content } = serde_json::from_slice::<Versioned<&RawValue>>(&bytes)?;
    ensure!(version == VERSION, "it has format {version}, and this release reads format {VERSION}");
    Ok(serde_json::from_str(content.get())?)
}

pub fn write(file: &Path, content: &impl Serialize) -> Result<()> {
    let replace = || -> io::Result<()> {
        let folder = file.parent().unwrap_or(file);
        let mut new = tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempfile_in(folder)?;
        let mut buffered = io::BufWriter::with_capacity(64 << 10, &mut new);
        serde_json::to_writer(&mut buffered, &Versioned { version: VERSION, content })?;
        buffered.flush()?;
        drop(buffered);
        new.as_file().sync_all()?;
        new.persist(file)?;
        File::open(folder)?.sync_all()
    };
    replace().with_context(|| format!("cannot write {}", file.display()))
}

pub struct Store {
    state: PathBuf,
    /// Each file that could not be read, and why.
    damaged: BTreeMap<PathBuf, String>,
}

impl Store {
    pub fn open(state: &Path) -> Result<Self> {
        let store = Self { state: std::path::absolute(state)?, damaged: BTreeMap::new() };
        let records = [store.folder::<PathName>(), store.folder::<OwnerName>(), Self::jobs()];
        for folder in [store.state.clone(), host::RUNTIME_DIR.into()].into_iter().chain(records) {
            let prepare = || -> io::Result<()> {
                fs::create_dir_all(&folder)?;
                let scratch = fs::read_dir(&folder)?
                    .flatten()
                    .filter(|e| e.file_name().to_string_lossy().starts_with(SCRATCH_PREFIX));
                scratch.into_iter().try_for_each(|entry| fs::remove_file(entry.path()))
            };
            prepare().with_context(|| format!("cannot use {}", folder.display()))?;
        }
        unless_missing(fs::remove_file(host::STATE_LINK))?;
        std::os::unix::fs::symlink(&store.state, host::STATE_LINK)?;
        Ok(store)
    }

    fn folder<N: Name>(&self) -> PathBuf {
        self.state.join(N::FOLDER)
    }

    /// Jobs end with the host, so they are kept where a reboot clears them.
    fn jobs() -> PathBuf {
        Path::new(host::RUNTIME_DIR).join("jobs")
    }

    fn file<N: Name>(&self, name: &N, kind: Kind) -> PathBuf {
        let folder = if matches!(kind, Kind::Job(_)) { Self::jobs() } else { self.folder::<N>() };
        folder.join(format!("{name}.json"))
    }

    fn checked<T>(&mut self, file: PathBuf, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.damaged.insert(file, format!("{error:#}"))).ok()
    }

    pub fn paths(&mut self) -> Result<BTreeMap<PathName, Record>> {
        Ok(self
            .records(&Self::jobs())?
            .into_iter()
            .chain(self.records(&self.folder::<PathName>())?)
            .collect())
    }

    pub fn owners(&mut self) -> Result<BTreeMap<OwnerName, Record>> {
        self.records(&self.folder::<OwnerName>())
    }

    fn records<N: Name>(&mut self, folder: &Path) -> Result<BTreeMap<N, Record>> {
        let mut records = BTreeMap::new();
        for entry in fs::read_dir(folder)? {
            let file = entry?.path();
            if file.extension().is_some_and(|extension| extension == "json") {
                let record = read_record(&file);
                records.extend(self.checked(file, record));
            }
        }
        Ok(records)
    }

    /// Stores `new` in place of `old`.
    pub fn replace(&self, name: &impl Name, old: Option<&Record>, new: Option<&Record>) -> Result<()> {
        match (old, new) {
            (_, Some(record)) => {
                let file = self.file(name, record.kind);
                ensure!(!self.is_damaged(&file), "{}", self.describe(&file));
                write(&file, record)
            }
            (Some(record), None) => {
                let file = self.file(name, record.kind);
                let removed = unless_missing(fs::remove_file(&file));
                let synced = removed.and_then(|()| File::open(file.parent().unwrap_or(&file))?.sync_all());
                synced.with_context(|| format!("cannot remove {}", file.display()))
            }
            (None, None) => Ok(()),
        }
    }

    fn config_file(&self) -> PathBuf {
        self.state.join("config.json")
    }

    pub fn good_config(&mut self) -> GoodConfig {
        let file = self.config_file();
        let config = if file.exists() { read(&file) } else { Ok(GoodConfig::default()) };
        self.checked(file, config).unwrap_or_default()
    }

    /// A damaged copy is moved aside, not mended: the files that it copied are the original.
    pub fn save_good_config(&self, config: &GoodConfig) -> Result<()> {
        let file = self.config_file();
        if self.is_damaged(&file) && read::<GoodConfig>(&file).is_err() {
            fs::rename(&file, file.with_extension("damaged"))?;
        }
        write(&file, config)
    }

    /// After a save, which replaces a damaged copy.
    pub fn check_config_again(&mut self) {
        if self.damaged.remove(&self.config_file()).is_some() {
            self.good_config();
        }
    }

    fn is_damaged(&self, file: &Path) -> bool {
        self.damaged.contains_key(file) && file.exists()
    }

    fn describe(&self, file: &Path) -> String {
        let (name, cause) = (file.to_string_lossy(), &self.damaged[file]);
        format!(
            "{} could not be read at start: {cause}; mend or remove it, then restart the agent",
            name.escape_debug()
        )
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.damaged.keys().filter(|file| self.is_damaged(file)).map(|file| self.describe(file))
    }
}

fn read_record<N: Name>(file: &Path) -> Result<(N, Record)> {
    let name = file.file_stem().unwrap_or_default().to_string_lossy().parse()?;
    let record: Record = read(file)?;
    match record.kind {
        Kind::Override => N::Settings::check_names(&record.settings)?,
        _ => drop(N::Settings::from_keys(&record.settings)?),
    }
    Ok((name, record))
}
