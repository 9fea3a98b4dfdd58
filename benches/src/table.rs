//! Markdown tables, and the numbers in them.

/// Prints a table under a heading. Its columns are padded, so that it reads as plain text too.
pub fn print(title: &str, head: impl IntoIterator<Item = impl ToString>, rows: &[Vec<String>]) {
    let head: Vec<_> = head.into_iter().map(|cell| cell.to_string()).collect();
    let width =
        |column: usize| rows.iter().chain([&head]).map(|row| row[column].chars().count()).fold(3, usize::max);
    let widths: Vec<_> = (0..head.len()).map(width).collect();
    let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
    println!("\n### {title}\n");
    for row in [&head, &rule].into_iter().chain(rows) {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        println!("| {} |", cells.join(" | "));
    }
}

/// Prints how pieces of work scale, given each one's seconds on one thread and on two. Plain threads are last.
pub fn scaling(title: &str, works: &[(String, [f64; 2])]) {
    let gain = |&(_, [one, two]): &(String, [f64; 2])| one / two;
    let plain = gain(works.last().expect("plain threads are there"));
    let row = |work: &(String, [f64; 2])| {
        vec![work.0.clone(), time(work.1[0]), time(work.1[1]), ratio(gain(work)), ratio(gain(work) / plain)]
    };
    let head = ["", "One thread", "Two", "Speed-up", "Over plain threads'"];
    print(title, head, &works.iter().map(row).collect::<Vec<_>>());
}

/// A time, given in seconds.
pub fn time(seconds: f64) -> String {
    scaled(seconds * 1e9, ["ns", "µs", "ms", "s"])
}

/// A number of bytes.
pub fn size(bytes: f64) -> String {
    scaled(bytes, ["B", "kB", "MB", "GB"])
}

/// A ratio, to two places, or three if it is small.
pub fn ratio(ratio: f64) -> String {
    if ratio < 0.2 { format!("{ratio:.3}") } else { format!("{ratio:.2}") }
}

/// Three digits, in the largest of these units that the value fills. Each is a thousand times the last.
fn scaled(value: f64, units: [&str; 4]) -> String {
    let power = (1..4).take_while(|&power| value >= 0.9995 * 1e3_f64.powi(power)).count();
    let value = value / 1e3_f64.powi(power as i32);
    let places = if power == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.places$} {}", units[power])
}
