//! A recording as a picture: a lane for each workload on each CPU, with its budget and deadlines.

use super::{Subject, group_of, seconds};
use crate::print::{plain, rough_time};
use pathwarden_api::{Recording, Run};
use pathwarden_policies::{Cpu, Tier};
use std::collections::{BTreeMap, BTreeSet};
use svg::node::element::path::Data;
use svg::node::element::{Group, Path, Rectangle, Text, Title};
use svg::{Document, Node};

const MOST_LANES: usize = 32;
const LABEL_LENGTH: usize = 24;
const LEFT: f64 = 200.0;
const WIDTH: f64 = 760.0;
const BAR: f64 = 16.0;
const CURVE: f64 = 44.0;
const GAP: f64 = 16.0;

const INK: &str = "#24292f";
const FAINT: &str = "#d8dee4";
const WAITING: (&str, &str) = ("waiting", "#c9ced4");
const DEADLINE: (&str, &str) = ("deadline", "#cc3311");
const BUDGET: (&str, &str) = ("budget left", INK);
const TIERS: [(Option<Tier>, (&str, &str)); 5] = [
    (Some(Tier::Guaranteed), ("guaranteed", "#0077bb")),
    (Some(Tier::Fair), ("fair", "#33bbee")),
    (Some(Tier::Reclaimed), ("reclaimed", "#009988")),
    (Some(Tier::Rescue), ("rescue", "#ee7733")),
    (None, ("unreserved", "#6e7781")),
];

#[derive(Clone, Copy)]
struct Scale {
    from: u64,
    to: u64,
}

impl Scale {
    /// To a tenth of a pixel.
    fn x(self, time: u64) -> f64 {
        let part = (time.clamp(self.from, self.to) - self.from) as f64 / (self.to - self.from) as f64;
        ((LEFT + WIDTH * part) * 10.0).round() / 10.0
    }

    fn ticks(self) -> impl Iterator<Item = u64> {
        let steps = (0..12).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let step = steps.take_while(|step| step * 8 <= self.to - self.from).last().unwrap_or(1);
        (self.from..=self.to).step_by(step as usize)
    }

    /// Spans that would touch are drawn as one, so the file's size has a bound.
    fn bars(self, spans: impl Iterator<Item = (u64, u64)>, top: f64, height: f64, colour: &str) -> Path {
        let mut spans: Vec<_> = spans.filter(|(from, to)| to > from).collect();
        spans.sort_unstable();
        let mut spans: Vec<_> =
            spans.into_iter().map(|(from, to)| (self.x(from), self.x(to).max(self.x(from) + 0.2))).collect();
        spans.dedup_by(|next, last| (next.0 <= last.1).then(|| last.1 = last.1.max(next.1)).is_some());
        let add = |data: Data, (from, to): (f64, f64)| {
            data.move_to((from, top))
                .horizontal_line_to(to)
                .vertical_line_by(height)
                .horizontal_line_to(from)
                .close()
        };
        Path::new().set("d", spans.into_iter().fold(Data::new(), add)).set("fill", colour)
    }
}

fn text(content: &str, x: f64, y: f64, anchor: &str) -> Text {
    Text::new(content).set("x", x).set("y", y).set("text-anchor", anchor).set("fill", INK)
}

fn line(data: Data, colour: &str) -> Path {
    Path::new().set("d", data).set("stroke", colour).set("fill", "none")
}

fn budgeted<'a>(runs: &'a [&Run]) -> impl Iterator<Item = (&'a Run, pathwarden_api::Budget)> {
    runs.iter().filter(|run| run.tier == Some(Tier::Guaranteed)).filter_map(|&run| Some((run, run.budget?)))
}

/// The budget above a lane whose bars start at `floor`, and an arrow at each deadline.
fn server(scale: Scale, runs: &[&Run], floor: f64) -> Option<Group> {
    let most = budgeted(runs).map(|(_, budget)| budget.left).max().filter(|&most| most > 0)?;
    let y = |left: u64| (floor - 3.0 - (CURVE - 10.0) * left as f64 / most as f64).round();
    let (mut points, mut last) = (Vec::new(), None);
    for (run, budget) in budgeted(runs) {
        // A new budget is seen only once it is used. It came at the old deadline, or with the wake-up.
        let refilled = last.map_or(run.start, |(end, deadline, _)| u64::max(deadline, end).min(run.start));
        let came = if run.woke { run.ready } else { refilled };
        let rest = budget.left.saturating_sub(run.length());
        points.extend(last.map(|(_, _, rest)| (came, rest)));
        points.extend([(came, budget.left), (run.start, budget.left), (run.end, rest)]);
        last = Some((run.end, budget.deadline, rest));
    }
    let mut points: Vec<_> = points.into_iter().map(|(at, left)| (scale.x(at), y(left))).collect();
    points.dedup();
    let curve = points[1..].iter().fold(Data::new().move_to(points[0]), |data, &point| data.line_to(point));

    let deadlines =
        budgeted(runs).map(|(_, budget)| budget.deadline).filter(|&deadline| deadline <= scale.to);
    let places: BTreeSet<_> = deadlines.map(|deadline| scale.x(deadline).round() as u32).collect();
    let arrow = |data: Data, x: u32| {
        data.move_to((x, floor - CURVE))
            .vertical_line_by(CURVE)
            .move_by((-3, -5))
            .line_by((3, 5))
            .line_by((3, -5))
    };
    let arrows = line(places.into_iter().fold(Data::new(), arrow), DEADLINE.1);
    let size = text(&rough_time(seconds(most)), LEFT - 8.0, y(most) + 4.0, "end").set("font-size", 10);
    Some(Group::new().add(arrows).add(line(curve, BUDGET.1)).add(size))
}

/// Draws a lane from `top`, and moves that down.
fn lane(scale: Scale, name: &str, runs: &[&Run], top: &mut f64) -> Group {
    let server = server(scale, runs, *top + CURVE);
    let floor = *top + if server.is_some() { CURVE } else { 0.0 };
    *top = floor + BAR + GAP;

    let name: Vec<_> = plain(name).chars().collect();
    let cut = name.len().saturating_sub(LABEL_LENGTH);
    let short: String = (cut > 0).then_some(&'…').into_iter().chain(&name[cut..]).collect();
    let mut lane = Group::new().add(Title::new(name.iter().collect::<String>())).add(text(
        &short,
        LEFT - 8.0,
        floor + BAR - 4.0,
        "end",
    ));
    lane.append(scale.bars(
        runs.iter().map(|run| (run.ready, run.start)),
        floor + BAR / 2.0 - 2.0,
        4.0,
        WAITING.1,
    ));
    for (tier, (_, colour)) in TIERS {
        lane.append(scale.bars(
            runs.iter().filter(|run| run.tier == tier).map(|run| (run.start, run.end)),
            floor,
            BAR,
            colour,
        ));
    }
    server.into_iter().fold(lane, Group::add)
}

fn legend(keys: impl Iterator<Item = (&'static str, &'static str)>, y: f64) -> Group {
    let mut x = LEFT;
    keys.fold(Group::new(), |legend, key| {
        let thickness = if key == BUDGET || key == DEADLINE { 2.0 } else { 10.0 };
        let swatch = Rectangle::new()
            .set("x", x)
            .set("y", y - 4.0 - thickness / 2.0)
            .set("width", 10)
            .set("height", thickness);
        let label = text(key.0, x + 14.0, y, "start");
        x += 28.0 + 6.5 * key.0.len() as f64;
        legend.add(swatch.set("fill", key.1)).add(label)
    })
}

/// With `subjects`, it has only those, from when the first was ready until the last stopped.
pub fn draw(recording: &Recording, subjects: &[Subject]) -> Document {
    let name_of = |thread| match subjects {
        [] => Some(group_of(thread)),
        _ => subjects.iter().find(|subject| subject.has(thread)).map(|subject| subject.name.as_str()),
    };
    let names: Vec<_> = recording.threads.iter().map(name_of).collect();
    let mut lanes = BTreeMap::<(Cpu, &str), Vec<&Run>>::new();
    for (name, run) in recording.runs.iter().filter_map(|run| Some((names[run.thread]?, run))) {
        lanes.entry((run.cpu, name)).or_default().push(run);
    }
    let mut lanes: Vec<_> = lanes.into_iter().collect();
    lanes.sort_by_cached_key(|(_, runs)| {
        std::cmp::Reverse((
            runs.iter().any(|run| run.tier.is_some()),
            runs.iter().map(|run| run.length()).sum::<u64>(),
        ))
    });
    let left_out = lanes.drain(lanes.len().min(MOST_LANES)..).count();
    lanes.sort_by_key(|lane| lane.0);

    let runs = || lanes.iter().flat_map(|lane| &lane.1);
    let from = runs().map(|run| run.ready).min().filter(|_| !subjects.is_empty()).unwrap_or(0);
    let to = runs().map(|run| run.end).max().filter(|_| !subjects.is_empty()).unwrap_or(recording.span);
    let (scale, mut bottom) = (Scale { from, to: to.max(from + 1) }, GAP);
    let has_several_cpus = lanes.iter().any(|lane| lane.0.0 != lanes[0].0.0);
    let draw = |((cpu, name), runs): &((Cpu, &str), Vec<&Run>)| {
        lane(
            scale,
            &if has_several_cpus { format!("{name}, CPU {cpu}") } else { name.to_string() },
            runs,
            &mut bottom,
        )
    };
    let drawn: Vec<_> = lanes.iter().map(draw).collect();

    let (width, height) = (LEFT + WIDTH + 40.0, bottom + 56.0);
    let mut picture =
        Document::new().set("viewBox", (0, 0, width, height)).set("width", width).set("height", height);
    picture = picture.set("font-family", "sans-serif").set("font-size", 12);
    picture.append(Rectangle::new().set("width", width).set("height", height).set("fill", "white"));
    for tick in scale.ticks() {
        picture.append(line(Data::new().move_to((scale.x(tick), GAP / 2.0)).vertical_line_to(bottom), FAINT));
        let time = pathwarden_policies::units::show_duration(std::time::Duration::from_nanos(tick - from));
        picture.append(text(if tick == from { "0" } else { &time }, scale.x(tick), bottom + 14.0, "middle"));
    }
    let tiers = TIERS.into_iter().filter(|(tier, _)| runs().any(|run| run.tier == *tier)).map(|pair| pair.1);
    let of_servers = [BUDGET, DEADLINE].into_iter().filter(|_| runs().any(|run| run.budget.is_some()));
    picture.append(legend(tiers.chain([WAITING]).chain(of_servers), bottom + 42.0));
    if left_out > 0 {
        picture.append(text(&format!("{left_out} quieter lanes left out"), 8.0, bottom + 42.0, "start"));
    }
    drawn.into_iter().fold(picture, Document::add)
}
