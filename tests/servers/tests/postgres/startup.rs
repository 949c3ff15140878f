//! A string's schema, time zone and date style, through a pooler that does not pass `options` on.

use ebbpool::postgres::{PostgresManager, Reset};
use ebbpool::{Failure, Manager};
use postgres::NoTls;
use server_tests::{Options, PATIENCE, PgBouncer, Server};

use crate::connecting::assert_refused;
use crate::support::*;

/// One that refuses `options` and one that drops it. All clients of each share one session.
fn bouncers() -> [PgBouncer; 2] {
    ["extra_float_digits", "options"].map(|ignored| {
        let options = Options::new().setting("ignore_startup_parameters", ignored);
        PgBouncer::with(options.setting("default_pool_size", 1))
    })
}

fn through(bouncer: &PgBouncer, parameters: &str) -> Plain {
    PostgresManager::parse(&format!("{}&{parameters}", bouncer.url()), NoTls).unwrap()
}

#[test]
fn a_schema_works_if_it_is_the_servers_own_and_is_otherwise_refused() {
    const SCHEMA: &str = "SELECT current_schema()";
    for bouncer in bouncers() {
        let prisma = bouncer.url() + "&pgbouncer=true&schema=public&hostaddr=127.0.0.1";
        let manager = PostgresManager::from_url(&prisma).unwrap();
        let pool = ebbpool::Pool::builder(manager).build().unwrap();
        assert_eq!(value(&mut pool.get().unwrap(), SCHEMA), "public");

        let mut other = bouncer.config().connect(NoTls).unwrap();
        other.batch_execute(r#"CREATE SCHEMA "o'shop""#).unwrap();
        let shop = through(&bouncer, "schema=o'shop");
        assert_refused(&shop, Failure::Permanent, "ALTER ROLE");
        assert_eq!(value(&mut other, SCHEMA), "public");

        let remedy = r#"ALTER ROLE CURRENT_USER SET search_path = "o'shop""#;
        other.batch_execute(remedy).unwrap();
        bouncer.kill_connections();
        assert_eq!(value(&mut connect(&shop), SCHEMA), "o'shop");
    }
}

#[test]
fn a_time_zone_and_a_date_style_hold_on_every_loan_and_for_no_other_client() {
    const BOTH: &str = "SELECT current_setting('timezone') || ' ' || current_setting('datestyle')";
    for bouncer in bouncers() {
        let mut other = bouncer.config().connect(NoTls).unwrap();
        let usual = value(&mut other, BOTH);
        for level in [Reset::Full, Reset::Rollback] {
            let manager = through(&bouncer, "TimeZone=Asia/Tokyo&datestyle=German");
            let pool = single(manager.reset_level(level));
            for _ in 0..3 {
                let mut conn = pool.get().unwrap();
                assert_eq!(value(&mut conn, BOTH), "Asia/Tokyo German, DMY");
                assert_eq!(value(&mut other, BOTH), usual);
            }
        }
        let mistaken = through(&bouncer, "TimeZone=Nowhere");
        // The reason varies: a PgBouncer that reads `options` sets the zone itself, and hangs up.
        mistaken.connect(PATIENCE).unwrap_err();
    }
}
