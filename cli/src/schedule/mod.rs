//! The commands that record the schedule, and make sense of it.

mod demand;
mod perfetto;
mod suggest;
mod timeline;
mod waits;
mod why;

pub use suggest::{Suggestion, suggest};
pub use waits::Holder;
pub use why::{Explanation, why};

use crate::commands::{Exit, Session};
use crate::print;
use pathwarden_api::{Call, ClientError, Failure, Listed, PathView, Recording, Shown, Thread};
use pathwarden_host::cgroups;
use pathwarden_policies::workloads::{Kind, Selector, Workload};
use pathwarden_policies::{CgroupPath, PathName};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// What a thread is reported under: its path, or else its cgroup.
fn group_of(thread: &Thread) -> &str {
    let cgroup = thread.cgroup.as_ref().map_or("(a cgroup that has gone)", CgroupPath::as_str);
    thread.path.as_ref().map_or(cgroup, PathName::as_str)
}

fn show(session: &Session, name: PathName) -> Result<Option<PathView>, Exit> {
    match session.client.call::<Shown>(&Call::Show { name }) {
        Err(ClientError::Failed(Failure::NotFound { .. })) => Ok(None),
        shown => Ok(Some(shown?.path)),
    }
}

/// A workload that is to be watched.
struct Subject {
    name: String,
    path: Option<PathView>,
    cgroup: Option<CgroupPath>,
}

impl Subject {
    fn find(session: &Session, name: &str) -> Result<Self, Exit> {
        if let Some(path) = name.parse().ok().map(|name| show(session, name)).transpose()?.flatten() {
            return Ok(Self { name: name.to_owned(), cgroup: path.cgroup.clone(), path: Some(path) });
        }
        let mut found = Vec::new();
        if name.starts_with('/') {
            found.extend(
                Some(name.parse().map_err(Exit::bad_usage)?).filter(|cgroup| cgroups::id(cgroup).is_some()),
            );
        } else {
            let selector = Selector::parse(Kind::Unit, name).map_err(Exit::bad_usage)?;
            let matches = |unit| selector.matches(&Workload::named(Kind::Unit, unit));
            cgroups::walk_workloads(&CgroupPath::root(), &mut |cgroup| {
                found.extend(cgroup.unit().map(String::from).is_some_and(matches).then(|| cgroup.clone()))
            });
        }
        let cgroup = match &found[..] {
            [cgroup] => Some(cgroup.clone()),
            [] => {
                return Err(Exit::failed(format!(
                    "{name:?} is no path, running unit or cgroup; `pathctl top` shows those there are"
                )));
            }
            _ => return Err(Exit::bad_usage(format!("{name:?} matches {} units; name one", found.len()))),
        };
        let Listed { paths, .. } = session.client.call(&Call::List {})?;
        Ok(Self { name: name.to_owned(), path: paths.into_iter().find(|path| path.cgroup == cgroup), cgroup })
    }

    /// The threads of a path inside it are that path's.
    fn has(&self, thread: &Thread) -> bool {
        match &self.path {
            Some(path) => thread.path.as_ref() == Some(&path.name),
            None => thread
                .cgroup
                .as_ref()
                .zip(self.cgroup.as_ref())
                .is_some_and(|(inner, outer)| inner.is_within(outer)),
        }
    }
}

fn record(session: &Session, span: Duration, cgroup: Option<CgroupPath>) -> Result<Recording, ClientError> {
    // It may have to wait for another's recording first.
    let client = session.client.clone().patience(Duration::from_secs(600));
    client.call(&Call::Record { seconds: span.as_secs_f64(), cgroup })
}

pub fn trace(session: &Session, names: &[String], span: Duration, stem: &Path) -> Result<(), Exit> {
    let subjects: Vec<_> = names.iter().map(|name| Subject::find(session, name)).collect::<Result<_, _>>()?;
    let recording = record(session, span, None)?;
    let save = |extension, write: &dyn Fn(&mut BufWriter<File>) -> io::Result<()>| {
        let file = stem.with_added_extension(extension);
        let written = File::create(&file)
            .map(BufWriter::new)
            .and_then(|mut out| write(&mut out).and_then(|()| out.flush()));
        written.map_err(|error| Exit::failed(format!("cannot write {}: {error}", file.display())))?;
        Ok::<_, Exit>(print::plain(&file.to_string_lossy()))
    };
    let trace = save("json", &|out| perfetto::write(out, &recording))?;
    let picture = save("svg", &|out| svg::write(out, &timeline::draw(&recording, &subjects)))?;
    session.print(&recording, |recording| {
        let (runs, span) =
            (print::count(recording.runs.len(), "run"), print::rough_time(seconds(recording.span)));
        let cut = if recording.is_cut_short { ", the most that a recording holds" } else { "" };
        format!("Recorded {runs} in {span}{cut}. Open {trace} in Perfetto, and {picture} in a browser.")
    })
}
