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
//!
//! A kept plan would miss a new table that hides one of its own. Every table has a row type of the
//! same name, so its guard also casts a parameter of the old row type to that name: `$3::"items"`.

use std::iter;

use bytes::{Bytes, BytesMut};
use postgres::types::{Kind, Oid, Type};
use postgres::{Error, GenericClient};
use postgres_protocol::message::frontend;

use super::sql::{may_be_nested, possible_names};

/// With more, the guard can cost the server more than the round trip that it saves.
const MOST_PARAMETERS: usize = 64;

/// A quoted name of a table, a view or a custom type, and the type that it means.
pub(super) struct Binding(String, Oid);

/// Asks the server what the names in `sql` mean now.
pub(super) fn bindings(driver: &mut impl GenericClient, sql: &str) -> Result<Vec<Binding>, Error> {
    const LOOK_UP: &str = "SELECT name, pg_catalog.to_regtype(name)::pg_catalog.oid \
                           FROM pg_catalog.unnest($1) name";
    let names = Vec::from_iter(possible_names(sql));
    let rows = driver.query_typed(LOOK_UP, &[(&names, Type::TEXT_ARRAY)])?;
    let binding = |row: &postgres::Row| {
        let oid = row.get::<_, Option<Oid>>(1)?;
        Type::from_oid(oid)
            .is_none()
            .then(|| Binding(row.get(0), oid))
    };
    Ok(rows.iter().filter_map(binding).collect())
}

/// The guard's Parse message, if `sql` can have one.
pub(super) fn guard(sql: &str, types: &[Type], bindings: &[Binding]) -> Option<Bytes> {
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
    let casts = (2 * types.len() + 1..).zip(bindings);
    let casts = casts.map(|(old, Binding(name, _))| format!("${old}::{name} IS NULL"));
    let checks: Vec<_> = (1..).zip(kinds).map(compare).chain(casts).collect();
    let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_ascii_whitespace());
    let text = match checks.join(",") {
        // A kept plan skips the parser's checks, such as of the role's right to use a schema.
        checks if checks.is_empty() => sql.to_owned(),
        checks => format!("WITH guarded AS ({sql}\n) SELECT ARRAY[{checks}]"),
    };

    let oids = iter::repeat_n(0, types.len())
        .chain(types.iter().map(Type::oid))
        .chain(bindings.iter().map(|Binding(_, oid)| *oid));
    let mut message = BytesMut::new();
    frontend::parse("", &text, oids, &mut message).ok()?;
    Some(message.freeze())
}
