use svg::Document;
use svg::node::element::{Rectangle, Text};

const COLOURS: [&str; 2] = ["#0072b2", "#e69f00"];
const LABELS: f64 = 340.0;
const BARS: f64 = 330.0;
const BAR: f64 = 13.0;

fn text(words: &str, x: f64, y: f64) -> Text {
    Text::new(words.replace('`', "")).set("x", x).set("y", y + BAR - 3.0)
}

/// Each row has a label, and a figure with its unit for each kernel.
pub fn draw(title: &str, kernels: &[&str], rows: &[(&str, Vec<String>)]) -> Document {
    let number = |cell: &String| cell.split(' ').next().unwrap().parse::<f64>().unwrap();
    let all = || rows.iter().flat_map(|(_, cells)| cells).map(number);
    let (least, most) = (all().fold(f64::MAX, f64::min), all().fold(0.0, f64::max));
    let is_logarithmic = least > 1.0 && most > 50.0 * least;
    let length = |figure: f64| {
        if is_logarithmic {
            (2.0 * figure / least).ln() / (2.0 * most / least).ln()
        } else {
            figure.max(0.0) / most
        }
    };

    let (pitch, width) = (BAR * (kernels.len() as f64 + 0.7), LABELS + BARS + 130.0);
    let height = 2.0 * BAR + pitch * rows.len() as f64;
    let scale = if is_logarithmic { ", on a logarithmic scale" } else { "" };
    let mut picture = Document::new()
        .set("viewBox", (0, 0, width, height.round()))
        .set("font-family", "sans-serif")
        .set("font-size", 11)
        .add(Rectangle::new().set("width", "100%").set("height", "100%").set("fill", "white"))
        .add(text(&format!("{title}{scale}"), LABELS, 4.0).set("font-weight", "bold"));
    for (place, (label, cells)) in rows.iter().enumerate() {
        let top = (2.0 * BAR + pitch * place as f64).round();
        picture = picture.add(
            text(label, LABELS - 8.0, top + BAR * (cells.len() - 1) as f64 / 2.0).set("text-anchor", "end"),
        );
        for (at, (cell, kernel)) in cells.iter().zip(kernels).enumerate() {
            let (y, long) = (top + BAR * at as f64, (BARS * length(number(cell))).round());
            let bar =
                Rectangle::new().set("x", LABELS).set("y", y).set("width", long).set("height", BAR - 1.0);
            picture = picture.add(bar.set("fill", COLOURS[at % COLOURS.len()])).add(text(
                &format!("{cell} on {kernel}"),
                LABELS + long + 5.0,
                y,
            ));
        }
    }
    picture
}
