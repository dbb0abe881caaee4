//! The domains, their edges, and the paths that cross them.

use super::{Facts, columns, count, total};
use pathwarden_api::{DomainView, EdgeView, Origin, PathView};
use pathwarden_policies::domains::{Confinement, Undeclared};

fn title(domain: &DomainView) -> String {
    format!("{}{}", domain.kind, if domain.terminal { ", terminal" } else { "" })
}

fn clients_of(path: &PathView) -> Option<String> {
    let classes = path.settings.get("client.class").map(|classes| format!(" from {classes}"));
    Some(format!("{}{}", path.settings.get("client.listen")?, classes.unwrap_or_default()))
}

fn outcomes(&EdgeView { made, over_rate, over_workers, .. }: &EdgeView) -> String {
    let refused = [(over_rate, "its rate"), (over_workers, "the cap on workers")].into_iter();
    let refused = refused.filter(|pair| pair.0 > 0).map(|(number, cause)| format!(", {number} over {cause}"));
    count(made as usize, "connection") + &String::from_iter(refused)
}

/// For each way out of a domain: where it leads, how, and what has become of its connections.
fn ways_out(domain: &DomainView) -> impl Iterator<Item = [String; 3]> {
    let fate = if domain.undeclared == Undeclared::Refuse { "refused" } else { "logged" };
    let edges = domain.edges.iter().map(|edge| [edge.to.to_string(), edge.ways.clone(), outcomes(edge)]);
    edges.chain(
        domain.strays.iter().map(move |stray| {
            [stray.to.clone(), "undeclared".into(), format!("{} {fate}", stray.connections)]
        }),
    )
}

fn branches(rows: impl Iterator<Item = [String; 3]>) -> impl Iterator<Item = Vec<String>> {
    let mut rows = rows.peekable();
    std::iter::from_fn(move || {
        let [to, how, what] = rows.next()?;
        Some(vec![format!("{}─> {to}", if rows.peek().is_some() { '├' } else { '└' }), how, what])
    })
}

pub fn graph(paths: &[PathView]) -> String {
    let mut rows = Vec::new();
    for (path, clients) in paths.iter().filter_map(|path| Some((path, clients_of(path)?))) {
        rows.push(vec![path.name.to_string(), clients]);
        rows.extend(branches(path.crossings.iter().map(|each| {
            [each.domain.to_string(), total(each.cpu_seconds), format!("{} open", each.connections)]
        })));
    }
    for (path, domain) in paths.iter().filter_map(|path| Some((path, path.domain.as_ref()?))) {
        rows.push(vec![path.name.to_string(), title(domain)]);
        rows.extend(branches(ways_out(domain)));
    }
    if rows.is_empty() { "No domains. A path with domain.kind is one.".to_owned() } else { columns(rows) }
}

/// Rust's quoting of a string is DOT's too.
pub fn dot(paths: &[PathView]) -> String {
    let mut lines = vec!["digraph pathwarden {".to_owned(), "  rankdir=LR".to_owned()];
    for path in paths {
        let name = path.name.as_str();
        let (shape, about) =
            path.domain.as_ref().map_or(("ellipse", clients_of(path)), |domain| ("box", Some(title(domain))));
        lines.push(format!(
            "  {name:?} [shape={shape} label={:?}]",
            format!("{name}\n{}", about.unwrap_or_default())
        ));
        for crossing in &path.crossings {
            lines.push(format!(
                "  {name:?} -> {:?} [style=dotted label={:?}]",
                crossing.domain.as_str(),
                total(crossing.cpu_seconds)
            ));
        }
        for [to, how, what] in path.domain.iter().flat_map(ways_out) {
            lines.push(format!("  {name:?} -> {to:?} [label={:?}]", format!("{how}\n{what}")));
        }
    }
    lines.join("\n") + "\n}"
}

impl Facts {
    pub(super) fn add_domains(&mut self, path: &PathView) {
        let crossings = path.crossings.iter().map(|each| {
            format!(
                "{}: {}, {} open",
                each.domain,
                total(each.cpu_seconds),
                count(each.connections as usize, "connection")
            )
        });
        self.add_each("in domains", crossings);
        let Some(domain) = &path.domain else { return };
        let has_own_id = path.origin == Origin::Run && !path.settings.contains_key("domain.user");
        self.add_each("uid", has_own_id.then(|| Confinement::own_id(&path.name)));
        self.add_each("edges", ways_out(domain).map(|[to, how, what]| format!("{to} ({how}): {what}")));
    }
}
