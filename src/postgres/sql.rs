//! What a statement's text tells, without parsing it. Each answer errs on the safe side.

use std::collections::BTreeSet;

const ROW_VERBS: [&str; 8] = [
    "select", "insert", "update", "delete", "merge", "with", "values", "table",
];

const WRITING_VERBS: [&str; 4] = ["insert", "update", "delete", "merge"];

/// What statements may do to their session, as far as their text shows.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Effects {
    pub(super) write: bool,
    /// Change which table or function a name means.
    pub(super) redefine_names: bool,
    /// Leave something that `DISCARD ALL` does not clear.
    pub(super) outlast_reset: bool,
    /// Set the default isolation level above read committed.
    pub(super) raise_isolation: bool,
}

impl Effects {
    pub(super) fn of(sql: &str) -> Self {
        const LASTING_FUNCTIONS: [&str; 4] = [
            "setseed",
            "dblink_connect",
            "dblink_connect_u",
            "pg_replication_origin_session_setup",
        ];
        let mut effects = Self::default();
        for statement in sql.split(';').filter(|it| !it.trim().is_empty()) {
            let verb = verb(statement);
            effects.write |= !is_any(verb, &["select", "with", "values", "table", "copy"]);
            effects.redefine_names |= is_any(verb, &["create", "alter", "do", "call"]);
            let mut previous = "";
            // The `SET` of an `UPDATE` names a column.
            let may_set = !mentions(statement, &["update"]);
            let may_name_high_isolation = || {
                mentions(statement, &["repeatable", "serializable"])
                    || (statement.contains('$') && mentions(statement, &["set_config"]))
            };
            for word in words(statement) {
                let is_setting = is_any(previous, &["set_config"])
                    || (may_set && is_any(previous, &["set", "session", "local"]));
                effects.write |= is_any(word, &WRITING_VERBS) || is_any(word, &["into", "stdin"]);
                effects.redefine_names |= is_any(word, &["into"]) && is_any(verb, &["select"]);
                effects.outlast_reset |= is_any(word, &LASTING_FUNCTIONS);
                effects.outlast_reset |= is_setting && is_any(word, &["seed"]);
                effects.raise_isolation |=
                    is_any(word, &["default_transaction_isolation", "characteristics"])
                        && may_name_high_isolation();
                previous = word;
            }
        }
        effects
    }
}

/// Whether `sql` only reads or writes rows.
pub(super) fn is_about_rows(sql: &str) -> bool {
    is_any(verb(sql), &ROW_VERBS)
}

/// Whether `sql` can run in one round trip at its first use. With `RETURNING` it could commit a
/// write, and then fail to look up the types of its columns.
pub(super) fn needs_no_description(sql: &str) -> bool {
    is_about_rows(sql) && !sql.contains('$') && !mentions(sql, &["returning"])
}

/// Whether a statement about rows may stand inside a `WITH`. One that has a `WITH` of its own may
/// not, if that writes.
pub(super) fn may_be_nested(sql: &str) -> bool {
    let verb = verb(sql);
    let may_write_within = is_any(verb, &["with"]) && mentions(sql, &WRITING_VERBS);
    !may_write_within && !is_any(verb, &["merge"])
}

/// Every name that `sql` may hold, among much that is no name.
pub(super) fn possible_names(sql: &str) -> BTreeSet<String> {
    const LONGEST_NAME: usize = 63;
    let plain = sql.split(ends_name).map(str::to_ascii_lowercase);
    (plain.chain(between(sql, '"').map(str::to_owned)))
        .filter(|name| (1..=LONGEST_NAME).contains(&name.len()))
        .collect()
}

fn ends_name(c: char) -> bool {
    c.is_ascii() && !c.is_ascii_alphanumeric() && !"_$".contains(c)
}

/// Whether a parenthesis follows anything that could be a function's name.
pub(super) fn may_call_function(sql: &str) -> bool {
    const KEYWORDS: [&str; 16] = [
        "all", "and", "any", "as", "coalesce", "exists", "from", "in", "lateral", "not", "on",
        "or", "select", "using", "values", "where",
    ];
    sql.rsplit('(').skip(1).map(str::trim_end).any(|before| {
        let mut words = before.rsplit(ends_name);
        let (name, previous) = (words.next().unwrap_or(""), words.next().unwrap_or(""));
        let is_name = !name.is_empty() && !is_any(name, &KEYWORDS) && !is_any(previous, &["into"]);
        is_name || before.ends_with('"') || before.ends_with("*/")
    })
}

/// Every label of an enum that `sql` may hold: its literals, and their items if they are lists.
pub(super) fn possible_labels(sql: &str) -> Vec<String> {
    let literals = possible_literals(sql);
    let items = literals.split(|c| "'${}(),\"".contains(c)).map(str::trim);
    let labels = literals.split('\'').chain(items);
    Vec::from_iter(labels.filter(|it| !it.is_empty()).map(str::to_owned))
}

/// The string literals that `sql` may hold, joined by apostrophes.
fn possible_literals(sql: &str) -> String {
    if between(sql, '$').any(is_quote_tag) {
        return sql.to_owned();
    }
    // Where an apostrophe may not be a quote, every stretch between two counts.
    let is_plain = !["--", "/*", "\""].iter().any(|mark| sql.contains(mark));
    let step = if is_plain { 2 } else { 1 };
    Vec::from_iter(between(sql, '\'').step_by(step)).join("'")
}

/// `sql` without its final semicolon, and any comments behind that.
pub(super) fn without_terminator(sql: &str) -> &str {
    let body = match sql.rsplit_once(';') {
        Some((body, rest)) if skip_to_verb(&format!("{rest}\n")).is_empty() => body,
        _ => sql,
    };
    body.trim_end_matches(|c: char| c == ';' || c.is_ascii_whitespace())
}

pub(super) fn may_control_transactions(sql: &str) -> bool {
    let verbs = ["begin", "start", "commit", "end", "rollback", "abort"];
    mentions(sql, &verbs)
}

fn verb(sql: &str) -> &str {
    let mut words = skip_to_verb(sql).split(|c: char| !c.is_ascii_alphabetic());
    words.next().unwrap_or_default()
}

/// The words of `sql`, with those in its strings and comments.
fn words(sql: &str) -> impl Iterator<Item = &str> {
    let words = sql.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty())
}

fn mentions(sql: &str, known: &[&str]) -> bool {
    words(sql).any(|word| is_any(word, known))
}

fn is_any(word: &str, known: &[&str]) -> bool {
    known.iter().any(|known| word.eq_ignore_ascii_case(known))
}

/// Whether `sql`, once prepared, means the same to every later borrower, or else fails.
///
/// The server checks the result's columns only for statements about rows. A kept `FETCH` or
/// `EXECUTE` would label one borrower's rows with another's columns. A backslash is read by the
/// `standard_conforming_strings` of the moment. No guard sees that a collation, a text search
/// configuration or an object that a literal names has been replaced.
pub(super) fn is_safe_to_keep(sql: &str) -> bool {
    let text = sql.to_ascii_lowercase();
    let marks = ["\\", "collate", "tsvector", "tsquery", "::reg"];
    is_about_rows(sql)
        && !marks.iter().any(|mark| text.contains(mark))
        && !looks_like_time(&possible_literals(sql))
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

/// The server evaluates `'today'` or `'2030-01-01 09:00'` once, when it prepares. Keeping such a
/// statement would pass one borrower's clock, time zone and date style to the next.
fn looks_like_time(text: &str) -> bool {
    let is_relative = |word| is_any(word, &["now", "today", "tomorrow", "yesterday"]);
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
    fn a_call_is_told_from_other_parentheses() {
        for sql in [
            "SELECT (a.F (1))",
            "SELECT \"g h\"(2)",
            "SELECT f/* x */(1)",
        ] {
            assert!(may_call_function(sql), "{sql}");
        }
        assert!(!may_call_function(
            "INSERT INTO t (a) SELECT (1) + (2) WHERE (n IN (3))"
        ));
    }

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
