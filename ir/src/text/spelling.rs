//! Suggestions for misspelt names.

/// The candidate that is fewest edits from `text`, if one is near enough to be what was meant.
pub fn nearest(text: &str, candidates: impl IntoIterator<Item: AsRef<str>>) -> Option<String> {
    const LONGEST: usize = 64;
    if text.len() > LONGEST {
        return None;
    }
    let fold = |text: &str| text.to_lowercase().chars().collect::<Vec<char>>();
    let wanted = fold(text);
    let limit = (wanted.len() / 3).min(3);
    let near = candidates.into_iter().filter_map(|candidate| {
        let candidate = Some(candidate.as_ref()).filter(|candidate| candidate.len() <= 2 * LONGEST)?;
        let folded = Some(fold(candidate)).filter(|folded| folded.len().abs_diff(wanted.len()) <= limit)?;
        let distance = edit_distance(&wanted, &folded);
        (distance <= limit).then(|| (distance, candidate.to_string()))
    });
    near.min().map(|(_, candidate)| candidate)
}

/// How many insertions, deletions, replacements and swaps of neighbours turn `a` into `b`.
fn edit_distance(a: &[char], b: &[char]) -> usize {
    let mut row: Vec<usize> = (0..=b.len()).collect();
    let (mut previous, mut before) = (row.clone(), row.clone());
    for i in 1..=a.len() {
        (before, previous, row) = (previous, row, before);
        row[0] = i;
        for j in 1..=b.len() {
            let replace = previous[j - 1] + usize::from(a[i - 1] != b[j - 1]);
            row[j] = replace.min(previous[j] + 1).min(row[j - 1] + 1);
            if i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1] {
                row[j] = row[j].min(before[j - 2] + 1);
            }
        }
    }
    row[b.len()]
}
