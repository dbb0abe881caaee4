use super::usage::bytes;
use super::{plain, time};
use pathwarden_api::{Event, Reclaimed};
use pathwarden_policies::limits::{Resource, Unit};
use std::time::{Duration, SystemTime};
use strum::IntoEnumIterator;

pub fn event(event: &Event) -> String {
    let Event { path, owner, rule, action, .. } = event;
    let when = humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_secs_f64(event.time));
    let mut line = format!(
        "{when} {action}{} {path} (owner {owner}): {rule}",
        if event.dry_run { " (dry run)" } else { "" }
    );
    if let Some((measured, limit)) = event.measured.zip(event.limit) {
        let show = match Resource::iter().find(|resource| resource.table() == *rule).map(Resource::unit) {
            Some(Unit::Time) => |seconds: f64| time((seconds * 1e6).round() / 1e6),
            Some(Unit::Bytes) => bytes,
            _ => |count: f64| count.to_string(),
        };
        line += &format!(", {} against {}", show(measured), show(limit));
    }
    line.extend(event.uid.map(|uid| format!(" of uid {uid}")));
    let reclaimed = event.reclaimed.iter().map(|(what, &amount)| match what {
        Reclaimed::MemoryBytes => format!("memory {}", bytes(amount)),
        _ => format!("{} {amount}", what.to_string().replace('_', " ")),
    });
    line.extend(
        reclaimed.reduce(|list, part| format!("{list}, {part}")).map(|list| format!("; reclaimed {list}")),
    );
    line.extend(event.penalised.then_some("; its client is penalised"));
    line.extend(event.problems.iter().map(|problem| format!("; problem: {problem}")));
    plain(&line)
}

pub fn events(events: &[Event], if_none: &str) -> String {
    if events.is_empty() {
        if_none.to_owned()
    } else {
        events.iter().map(event).collect::<Vec<_>>().join("\n")
    }
}
