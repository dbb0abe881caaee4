//! Reading configuration from disk, for the agent and for `pathctl check`.

use pathwarden_policies::config::{MAX_BYTES, SourceFile};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", file.to_string_lossy().escape_debug())]
pub struct FileError {
    pub file: PathBuf,
    pub cause: io::Error,
}

/// The `*.toml` files in `folder`, by name. Hidden ones are editors' scratch files.
fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if name.ends_with(".toml") && !name.starts_with('.') {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn read_at_most(file: &Path, limit: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(file)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("the configuration is larger than {} MiB", MAX_BYTES >> 20)));
    }
    String::from_utf8(bytes)
        .map_err(|error| io::Error::other(format!("save it as UTF-8, which TOML requires ({error})")))
}

/// Reads each file, and the `*.toml` files of each folder.
pub fn read(places: &[PathBuf]) -> Result<Vec<SourceFile>, FileError> {
    let mut sources = Vec::new();
    let mut room = MAX_BYTES;
    for place in places {
        let files = if place.is_dir() { list(place) } else { Ok(vec![place.clone()]) };
        for file in files.map_err(|cause| FileError { file: place.clone(), cause })? {
            let name = file.to_string_lossy().into_owned();
            let text = read_at_most(&file, room).map_err(|cause| FileError { file, cause })?;
            room -= text.len();
            sources.push(SourceFile { name, text });
        }
    }
    Ok(sources)
}
