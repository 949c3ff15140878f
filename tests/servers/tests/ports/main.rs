//! The three ports of `docs/from-r2d2.md`. Each has a file `before` and a file `after`, which hold
//! all the lines that change, and one `app` that is compiled and tested with both.

use std::fs;

/// Each port's name is its folder's.
macro_rules! ports {
    ($($port:ident),*) => {
        const PORTS: &[&str] = &[$(stringify!($port)),*];

        $(mod $port {
            mod before {
                include!(concat!(stringify!($port), "/before.rs"));
                include!(concat!(stringify!($port), "/app.rs"));
            }
            mod after {
                include!(concat!(stringify!($port), "/after.rs"));
                include!(concat!(stringify!($port), "/app.rs"));
            }
        })*
    };
}

ports!(repository, with_diesel, with_rusqlite);

#[test]
fn the_guide_shows_exactly_these_files() {
    let guide = include_str!("../../../../docs/from-r2d2.md");
    let diffs = guide.split("```diff\n").skip(1);
    let diffs = Vec::from_iter(diffs.map(|rest| rest.split_once("```").unwrap().0));
    assert_eq!(diffs.len(), PORTS.len());
    for (port, diff) in PORTS.iter().zip(diffs) {
        for (file, left_out) in [("before", '+'), ("after", '-')] {
            let lines = diff.lines().filter(|line| !line.starts_with(left_out));
            let shown = Vec::from_iter(lines.map(|line| line.get(1..).unwrap_or_default()));
            let text = fs::read_to_string(format!("tests/ports/{port}/{file}.rs")).unwrap();
            assert_eq!(shown, Vec::from_iter(text.lines()), "{port}, {file}");
        }
    }
}
