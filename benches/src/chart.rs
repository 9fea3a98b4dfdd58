//! The chart: a panel for each figure, with a bar for each side's ratio to Cranelift. All bars start at zero
//! and none is cut, so a loss shows as a bar that crosses Cranelift's line.

use springtail_benches::table;

use crate::figure::{Figure, Line};
use crate::side::Side;

const COLUMNS: usize = 2;
const PANEL_WIDTH: f64 = 440.0;
const LABEL_WIDTH: f64 = 100.0;
const LONGEST_BAR: f64 = 290.0;
const BAR_HEIGHT: f64 = 10.0;
const GAP: f64 = 7.0;
const LEGEND_HEIGHT: f64 = 60.0;
const TITLE_HEIGHT: f64 = 26.0;

/// Colours that stay apart for colour-blind readers.
fn colour(side: Side) -> &'static str {
    match side {
        Side::O0 => "#56b4e9",
        Side::O2 => "#00558c",
        Side::Inlining => "#e69f00",
        Side::Cranelift | Side::Clang => "#999999",
    }
}

/// The text of an SVG file.
pub fn draw(figures: &[Figure]) -> String {
    let (mut body, mut top) = (legend(figures), LEGEND_HEIGHT);
    for row in figures.chunks(COLUMNS) {
        let mut tallest = 0.0_f64;
        for (column, figure) in row.iter().enumerate() {
            let ((shapes, height), left) = (panel(figure), column as f64 * PANEL_WIDTH);
            body += &format!("<g transform='translate({left} {top})'>\n{shapes}</g>\n");
            tallest = tallest.max(height);
        }
        top += tallest + 2.0 * GAP;
    }
    let width = COLUMNS as f64 * PANEL_WIDTH;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{top}' viewBox='0 0 {width} {top}' \
         font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}

fn legend(figures: &[Figure]) -> String {
    let caption =
        "Ratios to Cranelift, which is the dashed line. Shorter is better, and a red number is a loss.";
    let mut shapes = text(10.0, 20.0, "", caption);
    let mut sides: Vec<_> = figures.iter().flat_map(Figure::sides).collect();
    sides.sort_by_key(|&side| side as usize);
    sides.dedup();
    for (index, side) in sides.into_iter().enumerate() {
        let (left, owner) = (10.0 + 160.0 * index as f64, side.options().map_or("", |_| "Springtail "));
        shapes += &(bar(left, 32.0, 20.0, side) + &text(left + 26.0, 41.0, "", &format!("{owner}{side}")));
    }
    shapes
}

/// A figure's shapes, and their height.
fn panel(figure: &Figure) -> (String, f64) {
    let ratios =
        |line| figure.sides().into_iter().filter_map(move |side| Some((side, figure.ratio(line, side)?)));
    let greatest = figure.lines().into_iter().flat_map(ratios).map(|(_, ratio)| ratio).fold(1.0, f64::max);
    let scale = LONGEST_BAR / greatest;
    let (mut shapes, mut top) = (String::new(), TITLE_HEIGHT);
    for line in figure.lines() {
        let start = top;
        for (side, ratio) in ratios(line) {
            let fill = if ratio > 1.0 && side.options().is_some() { "#d00000" } else { "#444444" };
            let style = format!("font-size='10' fill='{fill}'");
            shapes += &bar(LABEL_WIDTH, top, ratio * scale, side);
            shapes += &text(LABEL_WIDTH + ratio * scale + 4.0, top + 8.0, &style, &table::ratio(ratio));
            top += BAR_HEIGHT;
        }
        let weight = if matches!(line, Line::Mean { .. }) { "bold" } else { "normal" };
        let style = format!("text-anchor='end' font-weight='{weight}'");
        shapes += &text(LABEL_WIDTH - 6.0, (start + top) / 2.0 + 4.0, &style, &line.label());
        top += GAP;
    }
    let title = text(LABEL_WIDTH, 14.0, "font-size='14' font-weight='bold'", &figure.title());
    let (x, y) = (LABEL_WIDTH + scale, TITLE_HEIGHT - 4.0);
    (format!("{title}{shapes}<path d='M{x:.1} {y}V{top}' stroke='#0008' stroke-dasharray='3 3'/>\n"), top)
}

fn bar(x: f64, y: f64, width: f64, side: Side) -> String {
    format!(
        "<rect x='{x}' y='{y}' width='{width:.1}' height='{}' fill='{}'/>\n",
        BAR_HEIGHT - 1.0,
        colour(side)
    )
}

fn text(x: f64, y: f64, style: &str, text: &str) -> String {
    format!("<text x='{x:.1}' y='{y}' {style}>{text}</text>\n")
}
