//! A statement that parses only while another's parameters keep their types.
//!
//! To run in one round trip, values must be encoded by the types that the server inferred last
//! time. After a migration, or under another `search_path`, it would infer others, and a cast from
//! the old ones can change a value. So the statement is first parsed inside this one:
//!
//! ```sql
//! WITH guarded AS (SELECT name FROM items WHERE id = $1)
//! SELECT ARRAY[array_eq(array_fill($1, NULL), ARRAY[$2])]  -- $2 is declared with the old type
//! ```
//!
//! The server infers `$1` afresh, and `array_eq` accepts only two arrays of the very same type. If
//! they differ, the Parse fails and the server skips the real statement. The guard is never planned
//! or run, and its locks keep the tables as they are until the real statement has.

use std::iter;

use bytes::{Bytes, BytesMut};
use postgres::types::{Kind, Type};
use postgres_protocol::message::frontend;

use super::sql::may_be_nested;

/// With more, the guard can cost the server more than the round trip that it saves.
const MOST_PARAMETERS: usize = 64;

/// The guard's Parse message, if `sql` can have one.
pub(super) fn guard(sql: &str, types: &[Type]) -> Option<Bytes> {
    if types.len() > MOST_PARAMETERS || !may_be_nested(sql) {
        return None;
    }
    let compare = |(new, kind): (usize, &Kind)| {
        let old = new + types.len();
        // `ARRAY[x]` has one type for a value and for an array of such values.
        match kind {
            Kind::Array(_) => format!(
                "pg_catalog.array_eq(${new},${old}),pg_catalog.array_eq(ARRAY[${new}],${old})"
            ),
            _ => format!("pg_catalog.array_eq(pg_catalog.array_fill(${new},NULL),ARRAY[${old}])"),
        }
    };
    let kinds = types.iter().map(Type::kind);
    let comparisons: Vec<_> = (1..).zip(kinds).map(compare).collect();
    let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_ascii_whitespace());
    let comparisons = comparisons.join(",");
    let text = format!("WITH guarded AS ({sql}\n) SELECT ARRAY[{comparisons}]");

    let inferred = iter::repeat_n(0, types.len());
    let oids = inferred.chain(types.iter().map(Type::oid));
    parse(&text, oids)
}

/// The guard of a kept statement that has no parameters. A kept plan skips the checks that the
/// parser makes, such as of the role's right to use a schema.
pub(super) fn reparse(sql: &str) -> Option<Bytes> {
    parse(sql, [])
}

fn parse(sql: &str, oids: impl IntoIterator<Item = u32>) -> Option<Bytes> {
    let mut message = BytesMut::new();
    frontend::parse("", sql, oids, &mut message).ok()?;
    Some(message.freeze())
}
