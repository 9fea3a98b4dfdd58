//! The tables. A figure is the median of its rounds, and a ratio is the median of each round's own.

use std::time::Duration;

/// Prints the head of a table with two sides.
pub fn heading(title: &str, first: &str, second: &str) {
    println!("\n{title:32} {first:>12} {second:>12} {:>8}", "ratio");
}

/// A time that only the first side has.
pub fn time(label: &str, rounds: impl IntoIterator<Item = Duration>) {
    println!("  {label:30} {:>12}", show_time(median(rounds.into_iter().map(|time| time.as_secs_f64()))));
}

/// A time of both sides, with the range of its ratio over the rounds.
pub fn times(label: &str, rounds: impl IntoIterator<Item = [Duration; 2]>) {
    let rounds: Vec<_> = rounds.into_iter().map(|round| round.map(|time| time.as_secs_f64())).collect();
    let [first, second] = [0, 1].map(|side| show_time(median(rounds.iter().map(|round| round[side]))));
    let ratios = rounds.iter().map(|[first, second]| first / second);
    let (least, most) = (ratios.clone().fold(f64::MAX, f64::min), ratios.clone().fold(0.0, f64::max));
    let ratio = median(ratios);
    let speed = if ratio < 1.0 { format!(", {:.1} times as fast", 1.0 / ratio) } else { String::new() };
    println!("  {label:30} {first:>12} {second:>12} {ratio:8.3}  ({least:.3} to {most:.3}{speed})");
}

/// A number of bytes of both sides.
pub fn sizes(label: &str, sides: [usize; 2]) {
    let [first, second] = sides.map(|bytes| format!("{:.1} kB", bytes as f64 / 1e3));
    println!("  {label:30} {first:>12} {second:>12} {:8.3}", sides[0] as f64 / sides[1] as f64);
}

fn show_time(seconds: f64) -> String {
    if seconds < 1e-3 { format!("{:.1} µs", seconds * 1e6) } else { format!("{:.1} ms", seconds * 1e3) }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
