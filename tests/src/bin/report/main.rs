//! Writes the benchmarks' findings into their page: `report PAGE FILE...`, with a file for each kernel.
//! A benchmark's part of the page runs from `<!-- NAME -->` to `<!-- end -->`.

mod plot;

use pathwarden_tests::findings::Finding;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

const END: &str = "<!-- end -->";
const MET: &str = "met";
const MISSED: &str = "**missed**";

#[derive(Default)]
struct Run {
    kernel: String,
    benchmarks: BTreeMap<String, Vec<Finding>>,
}

fn read(file: &String) -> Run {
    let (mut run, mut pending) = (Run::default(), Vec::new());
    for finding in
        fs::read_to_string(file).unwrap().lines().filter_map(|line| serde_json::from_str(line).ok())
    {
        match finding {
            Finding::Kernel(kernel) => run.kernel = kernel,
            Finding::Done(name) => drop(run.benchmarks.insert(name, std::mem::take(&mut pending))),
            Finding::Failed(_) => pending.clear(),
            _ => pending.push(finding),
        }
    }
    run
}

/// One cell for all the kernels, with its unit once.
fn side_by_side(cells: &[&str]) -> String {
    let unit = cells[0].rsplit_once(' ').map(|(_, unit)| format!(" {unit}")).unwrap_or_default();
    match cells.iter().map(|cell| cell.strip_suffix(&unit)).collect::<Option<Vec<_>>>() {
        _ if cells.iter().all(|cell| *cell == "-") => "-".into(),
        Some(numbers) => numbers.join(" / ") + &unit,
        None => cells.join(" / "),
    }
}

fn markdown(heading: &[String], rows: Vec<Vec<String>>) -> String {
    let lines = [heading.to_vec(), vec!["---".into(); heading.len()]].into_iter().chain(rows);
    lines.map(|cells| format!("| {} |\n", cells.join(" | "))).collect()
}

/// `found` is the same target on each kernel.
fn target_row(found: &[&Finding], kernels: &[&str]) -> Option<Vec<String>> {
    let Finding::Target { what, bound, is_upper, .. } = found[0] else { return None };
    let figure = |finding: &&Finding| {
        if let Finding::Target { measured, .. } = finding { Some(*measured) } else { None }
    };
    let figures: Vec<_> = found.iter().filter_map(figure).collect();
    let meets = |figure: &f64| if *is_upper { figure <= bound } else { figure >= bound };
    let missing: Vec<_> =
        kernels.iter().zip(&figures).filter(|pair| !meets(pair.1)).map(|pair| *pair.0).collect();
    let verdict = match missing.len() {
        0 => MET.to_owned(),
        all if all == kernels.len() => MISSED.to_owned(),
        _ => format!("{MISSED} on {}", missing.join(" and ")),
    };
    let shown: Vec<_> = figures.iter().map(|figure| format!("{figure:.3}")).collect();
    Some(vec![
        what.clone(),
        shown.join(" / "),
        format!("at {} {bound}", if *is_upper { "most" } else { "least" }),
        verdict,
    ])
}

fn section(name: &str, runs: &[Run], folder: &Path) -> String {
    let kernels: Vec<_> = runs.iter().map(|run| run.kernel.as_str()).collect();
    let (mut parts, mut targets) = (Vec::new(), Vec::new());
    for at in 0..runs[0].benchmarks[name].len() {
        let found: Vec<_> = runs.iter().map(|run| &run.benchmarks[name][at]).collect();
        targets.extend(target_row(&found, &kernels));
        let Finding::Table { heading, rows, plotted } = found[0] else { continue };
        let cells = |row: usize, column: usize| {
            let cell = |finding: &&'_ Finding| {
                if let Finding::Table { rows, .. } = finding { Some(rows[row][column].clone()) } else { None }
            };
            found.iter().filter_map(cell).collect::<Vec<_>>()
        };
        let merged = |row: usize| {
            let figures = (1..heading.len())
                .map(|column| side_by_side(&Vec::from_iter(cells(row, column).iter().map(String::as_str))));
            std::iter::once(rows[row][0].clone()).chain(figures).collect()
        };
        parts.push(markdown(heading, (0..rows.len()).map(merged).collect()));
        if let &Some(column) = plotted {
            let bars: Vec<_> =
                (0..rows.len()).map(|row| (rows[row][0].as_str(), cells(row, column))).collect();
            fs::create_dir_all(folder.join("plots")).unwrap();
            svg::save(
                folder.join(format!("plots/{name}.svg")),
                &plot::draw(&heading[column], &kernels, &bars),
            )
            .unwrap();
            parts.push(format!("![A bar for each row: {}](plots/{name}.svg)\n", heading[column]));
        }
    }
    parts.extend(
        (!targets.is_empty()).then(|| markdown(&["", "measured", "target", ""].map(String::from), targets)),
    );
    parts.join("\n")
}

fn replace(page: &mut String, name: &str, text: &str) {
    let mark = format!("<!-- {name} -->\n");
    let start = page.find(&mark).unwrap_or_else(|| panic!("the page has no {mark}")) + mark.len();
    page.replace_range(start..start + page[start..].find(END).unwrap(), &format!("\n{text}\n"));
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (file, runs) = (Path::new(&arguments[0]), Vec::from_iter(arguments[1..].iter().map(read)));
    let mut page = fs::read_to_string(file).unwrap();
    for name in
        runs[0].benchmarks.keys().filter(|name| runs.iter().all(|run| run.benchmarks.contains_key(*name)))
    {
        let text = section(name, &runs, file.parent().unwrap());
        println!("## {name}\n\n{text}");
        replace(&mut page, name, &text);
    }
    let (met, missed) =
        (page.matches(&format!("| {MET} |")).count(), page.matches(&format!("| {MISSED}")).count());
    let kernels = Vec::from_iter(runs.iter().map(|run| run.kernel.as_str())).join(" / ");
    let summary = format!(
        "Figures are for Linux {kernels}. Of {} targets, {met} are met on every kernel and {missed} are not.\n",
        met + missed
    );
    replace(&mut page, "summary", &summary);
    print!("{summary}");
    fs::write(file, page).unwrap();
}
