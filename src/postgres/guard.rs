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
//! A kept plan would miss a new table or function that hides one of its own. Every table has a row
//! type of the same name, so the guard also casts a parameter of the old row type to that name:
//! `$3::"items"`. Functions have no such handle, so a query of the catalog checks those.

use std::iter;
use std::sync::Arc;

use bytes::BytesMut;
use postgres::types::{Kind, Oid, Type};
use postgres::{Error, GenericClient};
use postgres_protocol::message::frontend;

use super::sql::{
    may_be_nested, may_call_function, possible_labels, possible_names, without_terminator,
};
use super::wire::Guard;

/// With more, the guard can cost the server more than the round trip that it saves.
const MOST_PARAMETERS: usize = 64;

/// What the names in a statement meant when its plan was made.
#[derive(Default)]
pub(super) struct Bindings {
    types: Vec<TypeBinding>,
    /// A query that fails once there is another function of a name that the statement may call.
    function_check: Option<Arc<str>>,
}

/// The quoted name of a table, a view or a custom type, and the type that it means.
struct TypeBinding {
    name: String,
    oid: Oid,
    is_relation: bool,
}

impl TypeBinding {
    /// An expression that parses only while the name means the type of parameter `$old`.
    fn check(&self, old: usize) -> String {
        let name = &self.name;
        match self.is_relation {
            true => format!("${old}::{name} IS NULL"),
            // One domain can be cast to another.
            false => format!("pg_catalog.array_eq(ARRAY[NULL::{name}],ARRAY[${old}])"),
        }
    }
}

/// For each name: its type, whether it is a relation, and whether the catalog may be read.
const NAMES: &str = "\
    SELECT name, pg_catalog.to_regtype(name)::pg_catalog.oid,
        pg_catalog.to_regclass(name) IS NOT NULL,
        pg_catalog.has_table_privilege('pg_catalog.pg_proc', 'SELECT')
            AND pg_catalog.has_table_privilege('pg_catalog.pg_enum', 'SELECT')
    FROM pg_catalog.unnest($1) name";

/// Writes the function check for the names `$1`. Its cast fails for any row that is not there now.
///
/// It returns no row if a plan would hold what no guard can see: the body of a user's function in
/// SQL (language 14), which is inlined, or the value that an enum's label among `$2` means.
const FUNCTIONS: &str = "\
    SELECT pg_catalog.format(
        'SELECT (''new function '' || proname)::int FROM pg_catalog.pg_proc \
         WHERE proname = ANY(%L) AND xmin <> ALL(%L)',
        $1, ARRAY(SELECT xmin FROM pg_catalog.pg_proc WHERE proname = ANY($1)))
    WHERE NOT EXISTS (
        SELECT FROM pg_catalog.pg_proc WHERE proname = ANY($1) AND prolang = 14 AND oid >= 16384
    ) AND NOT EXISTS (SELECT FROM pg_catalog.pg_enum WHERE enumlabel::text = ANY($2))";

impl Bindings {
    /// Asks the server what the names in `sql` mean now. `None` if no guard could check that.
    pub(super) fn look_up(
        driver: &mut impl GenericClient,
        sql: &str,
    ) -> Result<Option<Self>, Error> {
        let names = possible_names(sql);
        let quoted = Vec::from_iter(names.iter().map(|name| format!("\"{name}\"")));
        let (has_calls, labels) = (may_call_function(sql), possible_labels(sql));
        let needs_catalog = has_calls || !labels.is_empty();

        let mut bindings = Self::default();
        for row in driver.query_typed(NAMES, &[(&quoted, Type::TEXT_ARRAY)])? {
            let (name, is_relation, may_read_catalog): (_, _, bool) =
                (row.get(0), row.get(2), row.get(3));
            match (row.get::<_, Option<Oid>>(1)).filter(|&oid| Type::from_oid(oid).is_none()) {
                _ if needs_catalog && !may_read_catalog => return Ok(None),
                Some(oid) => bindings.types.push(TypeBinding {
                    name,
                    oid,
                    is_relation,
                }),
                // A sequence, or a table whose row type a built-in one hides, such as `line`.
                None if is_relation => return Ok(None),
                None => {}
            }
        }
        if needs_catalog {
            let functions = Vec::from_iter(names.into_iter().filter(|_| has_calls));
            let params = [
                (&functions as _, Type::NAME_ARRAY),
                (&labels as _, Type::TEXT_ARRAY),
            ];
            let Some(row) = driver.query_typed_opt(FUNCTIONS, &params)? else {
                return Ok(None);
            };
            bindings.function_check = has_calls.then(|| row.get::<_, &str>(0).into());
        }
        Ok(Some(bindings))
    }
}

/// The guard of `sql`, if it can have one.
pub(super) fn guard(sql: &str, types: &[Type], bindings: Bindings) -> Option<Guard> {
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
    let casts = (2 * types.len() + 1..).zip(&bindings.types);
    let casts = casts.map(|(old, binding)| binding.check(old));
    let checks: Vec<_> = (1..).zip(kinds).map(compare).chain(casts).collect();
    let sql = without_terminator(sql);
    let text = match checks.join(",") {
        // A kept plan skips the parser's checks, such as of the role's right to use a schema.
        checks if checks.is_empty() => sql.to_owned(),
        checks => format!("WITH guarded AS ({sql}\n) SELECT ARRAY[{checks}]"),
    };

    let oids = iter::repeat_n(0, types.len())
        .chain(types.iter().map(Type::oid))
        .chain(bindings.types.iter().map(|binding| binding.oid));
    let mut message = BytesMut::new();
    frontend::parse("", &text, oids, &mut message).ok()?;
    Some(Guard {
        parse: message.freeze(),
        query: bindings.function_check,
    })
}
