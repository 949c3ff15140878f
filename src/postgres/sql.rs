//! What a statement's text tells, without parsing it. Each answer errs towards one more round trip.

const ROW_VERBS: [&str; 8] = [
    "select", "insert", "update", "delete", "merge", "with", "values", "table",
];

/// Whether `sql` only reads or writes rows. No function that it calls can leave a transaction open.
pub(super) fn is_about_rows(sql: &str) -> bool {
    let verb = skip_to_verb(sql)
        .split(|c: char| !c.is_ascii_alphabetic())
        .next();
    verb.is_some_and(|verb| {
        ROW_VERBS
            .iter()
            .any(|known| verb.eq_ignore_ascii_case(known))
    })
}

/// Whether `sql`, once prepared, means the same to every later borrower, or else fails.
///
/// The server checks the result's columns only for statements about rows. A kept `FETCH` or
/// `EXECUTE` would label one borrower's rows with another's columns.
pub(super) fn is_safe_to_keep(sql: &str) -> bool {
    is_about_rows(sql) && !may_hold_time_literal(sql)
}

/// Skips white space, parentheses and comments, but stops at a comment that holds another.
fn skip_to_verb(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == '(');
        let comment = match sql.split_at_checked(2) {
            Some(("--", rest)) => rest.split_once(['\n', '\r']),
            Some(("/*", rest)) => rest
                .split_once("*/")
                .filter(|(inside, _)| !inside.contains("/*") && !inside.ends_with('/')),
            _ => None,
        };
        match comment {
            Some((_, rest)) => sql = rest,
            None => return sql,
        }
    }
}

/// The server evaluates `'today'` or `'2030-01-01 09:00'` once, when it prepares. Keeping such a
/// statement would pass one borrower's clock, time zone and date style to the next.
fn may_hold_time_literal(sql: &str) -> bool {
    if between(sql, '$').any(is_quote_tag) {
        return looks_like_time(sql);
    }
    // Where an apostrophe may not be a quote, every stretch between two counts. A false alarm costs
    // only a round trip.
    let is_plain = !["--", "/*", "\"", "\\"]
        .iter()
        .any(|mark| sql.contains(mark));
    let step = if is_plain { 2 } else { 1 };
    between(sql, '\'').step_by(step).any(looks_like_time)
}

/// Each stretch that has `mark` on both sides.
fn between(sql: &str, mark: char) -> impl Iterator<Item = &str> {
    let mut stretches = sql.split(mark);
    stretches.next_back();
    stretches.skip(1)
}

/// Whether `$text$` could open a dollar-quoted literal.
fn is_quote_tag(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_')
}

fn looks_like_time(text: &str) -> bool {
    let is_relative = |word: &str| {
        ["now", "today", "tomorrow", "yesterday"]
            .iter()
            .any(|relative| word.eq_ignore_ascii_case(relative))
    };
    let shape = text.replace(|c: char| c.is_ascii_digit(), "0");
    ["0000", "0-0", "0/0", "0:0"]
        .iter()
        .any(|part| shape.contains(part))
        || text.split(|c: char| !c.is_alphabetic()).any(is_relative)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verb_is_found_behind_comments_and_never_inside_one() {
        for sql in [
            "-- name: Item\r\n(SELECT 1) UNION (SELECT 2)",
            "/* a */ /**/ MERGE INTO t /* b */",
            "VALUES ($1, $2, '$.a', now())",
        ] {
            assert!(is_safe_to_keep(sql), "{sql}");
        }
        for sql in [
            "-- SELECT\nBEGIN",
            "-- a\rBEGIN --\nSELECT",
            "/* /* */ SELECT */ BEGIN",
            "/* /*/ SELECT */ */ BEGIN",
            "/*/ SELECT */ BEGIN",
            "/* SELECT",
            "é",
            "",
        ] {
            assert!(!is_about_rows(sql), "{sql}");
        }
    }
}
