//! Draws the spread of suites' ratios as an SVG chart: each suite's rows from its worst to its best.

use anydnn_cli::timing::median;

const LEFT: f64 = 50.0;
const TOP: f64 = 44.0;
const WIDTH: f64 = 640.0;
const HEIGHT: f64 = 300.0;
const COLOURS: [&str; 4] = ["#2a6fbb", "#d98324", "#3a8f5d", "#8d5aa8"];

/// The ratios of one suite. There is at least one.
pub struct Curve {
    pub suite: String,
    pub ratios: Vec<f64>,
}

/// The scale is logarithmic, so that a loss looks as large as the same gain.
pub fn draw(title: &str, curves: Vec<Curve>) -> String {
    let octaves = || curves.iter().flat_map(|curve| &curve.ratios).map(|ratio| ratio.log2());
    let lowest = octaves().fold(-1.0, f64::min).floor();
    let highest = octaves().fold(1.0, f64::max).ceil();
    let y = |ratio: f64| TOP + HEIGHT * (highest - ratio.log2()) / (highest - lowest);
    let bottom = TOP + HEIGHT;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="13">"#,
            LEFT + WIDTH + 30.0,
            bottom + 48.0
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        format!(r#"<text x="10" y="24" font-weight="bold">{title}</text>"#),
        label(
            LEFT + WIDTH / 2.0,
            bottom + 38.0,
            "middle",
            "black",
            "Rows, from the worst to the best",
        ),
    ];
    for octave in lowest as i32..=highest as i32 {
        let ratio = 2f64.powi(octave);
        let colour = if octave == 0 { "black" } else { "#dddddd" };
        parts.push(format!(r#"<path d="M{LEFT} {:.1}h{WIDTH}" stroke="{colour}"/>"#, y(ratio)));
        parts.push(label(LEFT - 6.0, y(ratio) + 4.0, "end", "black", &ratio.to_string()));
    }
    for percent in [0.0, 25.0, 50.0, 75.0, 100.0] {
        let x = LEFT + WIDTH * percent / 100.0;
        parts.push(label(x, bottom + 18.0, "middle", "black", &format!("{percent}%")));
    }
    for (index, Curve { suite, mut ratios }) in curves.into_iter().enumerate() {
        let colour = COLOURS[index % COLOURS.len()];
        ratios.sort_by(f64::total_cmp);
        let step = WIDTH / ratios.len() as f64;
        let steps: String =
            ratios.iter().map(|&ratio| format!("V{:.1}h{step:.3}", y(ratio))).collect();
        let start = y(ratios[0]);
        parts.push(format!(
            r#"<path d="M{LEFT} {start:.1}{steps}" fill="none" stroke="{colour}" stroke-width="2"/>"#
        ));
        let (rows, worst) = (ratios.len(), ratios[0]);
        let legend =
            format!("{suite}: {rows} rows, median {:.2}, worst {worst:.2}", median(ratios));
        parts.push(label(LEFT + 10.0, TOP + 20.0 + 18.0 * index as f64, "start", colour, &legend));
    }
    parts.join("\n") + "\n</svg>\n"
}

fn label(x: f64, y: f64, anchor: &str, colour: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{text}</text>"#)
}
