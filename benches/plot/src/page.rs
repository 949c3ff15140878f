//! Finds a figure in the tables of a Markdown page.

/// The number under `column` in the row that starts with the cells `row`, in the section called
/// `heading`. There must be exactly one.
pub fn figure(page: &str, heading: &str, row: &str, column: &str) -> Result<f64, String> {
    let title = |line: &str| Some(line.strip_prefix('#')?.trim_matches(['#', ' ']) == heading);
    let section = page.lines().skip_while(|line| title(line) != Some(true));
    let section = Vec::from_iter(section.skip(1).take_while(|line| title(line).is_none()));

    let start = format!("| {row} |");
    let mut found = Vec::new();
    for table in section.split(|line| !line.starts_with('|')) {
        let [header, rows @ ..] = table else { continue };
        if let Some(place) = cells(header).position(|cell| cell == column) {
            let rows = rows.iter().filter(|line| line.starts_with(&start));
            found.extend(rows.filter_map(|line| cells(line).nth(place)));
        }
    }
    match found[..] {
        [cell] => cell.trim_matches('*').parse().ok(),
        _ => None,
    }
    .ok_or_else(|| format!("{heading}: expected one number for {start} {column}, found {found:?}"))
}

fn cells(line: &str) -> impl Iterator<Item = &str> {
    line.split('|').map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::figure;

    const PAGE: &str = "\
## One

| Threads | × a | × b |
|---|---|---|
| 1 | 2.5 | **0.40** |
| 16 | 19 | 3 |
| 8 | 1 | 1 |
| 8 | 2 | 2 |

### Two

| Threads | × b |
|---|---|
| 1 | 7.00 |
";

    #[test]
    fn a_figure_is_found_by_section_row_and_column() {
        assert_eq!(figure(PAGE, "One", "1", "× a"), Ok(2.5));
        assert_eq!(figure(PAGE, "One", "1", "× b"), Ok(0.4));
        assert_eq!(figure(PAGE, "Two", "1", "× b"), Ok(7.0));
    }

    #[test]
    fn a_missing_or_ambiguous_figure_is_an_error() {
        assert!(figure(PAGE, "Two", "1", "× a").is_err());
        assert!(figure(PAGE, "Two", "16", "× b").is_err());
        assert!(figure(PAGE, "One", "8", "× a").is_err());
    }
}
