use super::{Kind, Workload};
use crate::cgroup_path::UNIT_TYPES;
use crate::keys::items;
use crate::{Invalid, KeyError, Keys, invalid};
use std::fmt;
use strum::IntoEnumIterator;
use wildmatch::WildMatch;

const MAX_LENGTH: usize = 1024;
const OTHER_UNITS: [&str; 5] = ["target", "timer", "path", "device", "automount"];

#[derive(Debug, Clone, PartialEq)]
enum Test {
    Name(WildMatch),
    /// All of these must hold.
    Labels(Vec<(String, WildMatch)>),
}

impl Eq for Test {}

/// Which workloads a path is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selector {
    pub kind: Kind,
    text: String,
    test: Test,
}

/// As `systemctl` reads it: a name with no type is a service's.
fn unit_pattern(text: &str) -> Result<String, Invalid> {
    let (stem, suffix) = text.rsplit_once('.').unwrap_or((text, ""));
    let suffix = &*suffix.to_lowercase();
    if OTHER_UNITS.contains(&suffix) {
        invalid!("a {suffix} has no processes: name a service, a scope or a slice");
    }
    if text.contains('/') {
        invalid!("{text:?} is not a unit's name; for a cgroup, use the key cgroup");
    }
    Ok(match UNIT_TYPES.contains(&suffix) {
        true => format!("{stem}.{suffix}"),
        false if text.ends_with('*') => text.to_owned(),
        false => format!("{text}.service"),
    })
}

fn label(text: &str) -> Result<(String, WildMatch), Invalid> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((key.trim().to_owned(), WildMatch::new(value.trim())))
        }
        _ => invalid!("{text:?} is not LABEL=VALUE; give one name, or labels with commas between"),
    }
}

impl Selector {
    pub fn parse(kind: Kind, text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if text.is_empty() {
            invalid!("this is empty: name a {kind}, or leave the key out");
        }
        if text.len() > MAX_LENGTH || text.contains(char::is_control) {
            invalid!("a selector has at most {MAX_LENGTH} bytes, and no control characters");
        }
        if kind == Kind::Container && text.contains('=') {
            let labels = items(text).map(label).collect::<Result<_, _>>()?;
            return Ok(Self { kind, text: text.to_owned(), test: Test::Labels(labels) });
        }
        if text.contains([',', '[', '{']) || (kind != Kind::Vm && text.contains([' ', '='])) {
            invalid!("{text:?} is not one {kind}'s name; * and ? make a pattern for several");
        }
        let text = match kind {
            Kind::Unit | Kind::Container | Kind::Pod if !text.is_ascii() => {
                invalid!("{text:?} has characters outside ASCII, which no {kind}'s name has")
            }
            Kind::Unit => unit_pattern(text)?,
            Kind::Pod if text.matches('/').count() != 1 => {
                invalid!("{text:?} is not NAMESPACE/NAME; for any namespace, write */NAME")
            }
            _ => text.to_owned(),
        };
        Ok(Self { kind, test: Test::Name(WildMatch::new(&text)), text })
    }

    /// The one selector among `keys`, if there is any.
    pub(crate) fn read(keys: &Keys) -> Result<Option<Self>, KeyError> {
        let mut given = Kind::iter().filter(|&kind| keys.contains_key(<&str>::from(kind)));
        let Some(kind) = given.next() else { return Ok(None) };
        match given.next().map(<&str>::from).or(keys.contains_key("cgroup").then_some("cgroup")) {
            Some(other) => {
                Err(KeyError::new(other, format!("a path has one workload, and {kind} names it already")))
            }
            None => keys.read(kind.into(), |text| Self::parse(kind, text)),
        }
    }

    /// Whether `key` says which cgroup a path is on.
    pub fn is_key(key: &str) -> bool {
        key == "each" || Kind::iter().any(|kind| key == <&str>::from(kind))
    }

    /// The only name that it can match, unless it is a pattern.
    pub fn literal(&self) -> Option<&str> {
        Some(self.text.as_str())
            .filter(|text| matches!(self.test, Test::Name(_)) && !text.contains(['*', '?']))
    }

    /// A pattern is not tried on ids, which any letter would match by chance.
    pub fn matches(&self, workload: &Workload) -> bool {
        let has = |(key, pattern): &(String, WildMatch)| {
            workload.labels.get(key).is_some_and(|value| pattern.matches(value))
        };
        workload.kind == self.kind
            && match &self.test {
                Test::Name(pattern) => {
                    pattern.matches(&workload.name) || workload.aliases.contains(&self.text)
                }
                Test::Labels(labels) => labels.iter().all(has),
            }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind, self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_named_as_systemctl_names_it() {
        let matches = |text, unit| {
            Selector::parse(Kind::Unit, text).unwrap().matches(&Workload::named(Kind::Unit, unit))
        };
        assert!(
            matches(" nginx ", "nginx.service")
                && matches("a.SLICE", "a.slice")
                && matches("php8.4-fpm", "php8.4-fpm.service")
        );
        assert!(matches("worker@?", "worker@1.service") && matches("batch*", "batch.slice"));
        assert!(!matches("nginx", "nginx.slice") && !matches("nginx", "nginx-debug.service"));
    }

    #[test]
    fn a_container_is_found_by_name_id_or_all_of_some_labels() {
        let labels =
            [("app", "shop"), ("tier", "web-1")].map(|(key, value)| (key.into(), value.into())).into();
        let web =
            Workload { aliases: vec!["db0123".into()], labels, ..Workload::named(Kind::Container, "web") };
        let matches = |text: &str| Selector::parse(Kind::Container, text).unwrap().matches(&web);
        assert_eq!(["web", "w*", "db0123", "app=shop", "app = shop, tier=web-*"].map(matches), [true; 5]);
        assert_eq!(["we", "db*", "app=shop,tier=db", "zone=*"].map(matches), [false; 4]);
    }
}
