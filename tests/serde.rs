//! Settings from a file, and reports for a health endpoint.

use std::convert::Infallible;
use std::time::Duration;

use ebbpool::{Builder, Discipline, FnManager, Pool, Pooled, Settings};
use serde_json::json;

fn builder() -> Builder<FnManager<(), Infallible>> {
    Pool::builder(FnManager::new(|_| Ok(()), |(), _| Ok(())))
}

fn from_toml(text: &str) -> Settings {
    toml::from_str(text).unwrap()
}

#[test]
fn each_key_reaches_its_setter() {
    let settings = from_toml(
        r#"
        name = " Orders"
        min_size = 3
        max_size = 16
        acquire_timeout = "1ms"
        max_waiters = 17
        discipline = "adaptive"
        fail_fast = true
        connect_timeout = "2ms"
        check_timeout = "3ms"
        check_after = "never"
        keepalive = "off"
        max_lifetime = "4ms"
        max_uses = 18
        target_wait = "5ms"
        shrink_after = "6ms"
        congestion_guard = false
        max_workers = 19
        max_abandoned = 0
        long_hold = "7ms"
        "#,
    );
    let ms = Duration::from_millis;
    let expected = (builder().name("Orders").min_size(3).max_size(16))
        .acquire_timeout(ms(1))
        .max_waiters(17)
        .discipline(Discipline::ADAPTIVE)
        .fail_fast(true)
        .connect_timeout(ms(2))
        .check_timeout(ms(3))
        .check_after(Duration::MAX)
        .keepalive(None)
        .max_lifetime(Some(ms(4)))
        .max_uses(Some(18))
        .target_wait(ms(5))
        .shrink_after(ms(6))
        .congestion_guard(false)
        .max_workers(19)
        .max_abandoned(0)
        .long_hold(Some(ms(7)));
    let found = builder().settings(&settings);
    assert_eq!(format!("{found:?}"), format!("{expected:?}"));
}

#[test]
fn an_absent_key_leaves_the_builders_value() {
    let builder = builder().min_size(4).max_size(5);
    let pool = builder.settings(&from_toml("max_size = 7")).build();
    let status = pool.unwrap().status();
    assert_eq!((status.min_size, status.max_size), (4, 7));
}

#[test]
fn values_work_as_people_type_them() {
    for (key, plain, typed) in [
        ("max_size", json!(16), json!(["16", " 16 ", 16.0])),
        ("fail_fast", json!(true), json!(["True", "on", "yes", 1])),
        (
            "discipline",
            json!("newest_first"),
            json!(["NewestFirst", "newest-first"]),
        ),
        (
            "keepalive",
            json!("90s"),
            json!(["90 s", "1m30s", "1.5 min", "1M 30S", "90 seconds"]),
        ),
        (
            "max_uses",
            json!("off"),
            json!([null, false, "None", "never"]),
        ),
    ] {
        let read = |value| serde_json::from_value::<Settings>(json!({ key: value })).unwrap();
        assert_ne!(read(&plain), Settings::default());
        for value in typed.as_array().unwrap() {
            assert_eq!(read(value), read(&plain), "{key} = {value}");
        }
    }
    let seconds = from_toml("keepalive = '90s'").keepalive;
    assert_eq!(seconds, Some(Some(Duration::from_secs(90))));
}

#[test]
fn a_mistake_is_named_even_by_a_format_that_shows_no_line() {
    for (text, complaint) in [
        (
            r#"{"max_idle": 3}"#,
            "unknown field `max_idle`, expected one of `name`",
        ),
        (
            r#"{"max_size": 3, "max_size": 4}"#,
            "`max_size` is set twice",
        ),
        (
            r#"{"max_size": -1}"#,
            "`-1`, expected `max_size` to be a whole number",
        ),
        (r#"{"max_size": 1.5}"#, "`1.5`, expected `max_size`"),
        (r#"{"max_size": null}"#, "expected `max_size`"),
        (r#"{"max_size": [3]}"#, "expected `max_size`"),
        (
            r#"{"check_after": 30}"#,
            "`check_after` to be a time with a unit",
        ),
        (
            r#"{"check_after": "1,5s"}"#,
            r#""1,5s", expected `check_after`"#,
        ),
        (
            r#"{"check_after": "99999999999999999999y"}"#,
            "expected `check_after`",
        ),
        (r#"{"keepalive": true}"#, r#""500ms", or "off""#),
        (
            r#"{"fail_fast": "maybe"}"#,
            "`fail_fast` to be true or false",
        ),
        (
            r#"{"discipline": "random"}"#,
            r#"`discipline` to be "fifo""#,
        ),
    ] {
        let error = serde_json::from_str::<Settings>(text).unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
    }
    let error = builder().settings(&from_toml("max_size = 0")).build();
    assert_eq!(error.unwrap_err().setting(), "max_size");
}

#[test]
fn reports_serialize_with_their_figures() {
    let pool = builder().min_size(0).max_size(3).build().unwrap();
    let conn = pool.get().unwrap();
    std::thread::sleep(Duration::from_millis(30));
    Pooled::discard(conn);
    let _held = pool.get().unwrap();
    let (stats, diagnosis) = (pool.stats(), pool.diagnose());
    let report = json!({ "status": pool.status(), "stats": stats, "diagnosis": diagnosis });
    for (path, expected) in [
        ("/status/in_use", json!(1)),
        ("/stats/status/max_size", json!(3)),
        ("/stats/counts/checkouts", json!(2)),
        ("/stats/counts/closes/discarded", json!(1)),
        ("/stats/wait/count", json!(2)),
        (
            "/stats/hold/max_seconds",
            json!(stats.hold.max().as_secs_f64()),
        ),
        ("/diagnosis/verdict", json!(diagnosis.verdict().to_string())),
        ("/diagnosis/message", json!(diagnosis.to_string())),
    ] {
        assert_eq!(report.pointer(path), Some(&expected), "{path}");
    }
}
