//! The bookkeeping keys keep their stored names, and the manual lists them all.

use ifnewer_store::Keyspace;
use ifnewer_store::metadata::{Kind, Lifetime, Restored};

#[test]
fn each_key_keeps_its_text() {
    let attribute = Keyspace::new("a", "b", 2).unwrap().attribute("c").unwrap();
    let keyspace = attribute.with_bookkeeping_suffix("@7");
    let keys: Vec<_> = Kind::ALL.iter().map(|kind| kind.key(&keyspace)).collect();
    assert_eq!(
        keys,
        [
            "ifnewer:version",
            "ifnewer:log:a:b:v2.c@7",
            "ifnewer:truncated:a:b:v2.c@7",
            "ifnewer:pruned:a:b:v2.c@7",
            "ifnewer:held:a:b:v2.c@7",
            "ifnewer:incomplete:a:b:v2.c@7",
            "ifnewer:cut:a:b:v2.c@7",
            "ifnewer:holds:a:b:v2.c@7",
            "ifnewer:former-row:a:b:v2.c@7",
            "ifnewer:repair:a:b:v2.c@7",
            "ifnewer:topics:a:b:v*.c",
            "ifnewer:snapshot-first:a:b:v2.c@7",
            "ifnewer:snapshot-last:a:b:v2.c@7",
            "ifnewer:skip:a:b:v2.c@7",
            "ifnewer:missed:a:b:v2.c@7",
            "ifnewer:mapping:a:b:v2.c@7",
            "ifnewer:schema:a:b:v2.c@7",
            "ifnewer:attributes:a:b",
            "ifnewer:masked:a:b:v2.c@7",
            "ifnewer:adopted:a:b:v2.c@7",
            "ifnewer:shape:a:b:v2.c@7",
            "ifnewer:upgraded:a:b:v2.c@7",
            "ifnewer:check:a:b:v2.c@7",
            "ifnewer:watermark:a:b:v2.c@7",
            "ifnewer:sample:a:b:v2.c@7",
            "ifnewer:silent:a:b:v2.c@7",
            "ifnewer:failed:a:b:v2.c@7",
            "ifnewer:status:a:b:v2.c",
            "ifnewer:scheme:a:b:v2.c",
            "ifnewer:scheme:a:b:v2.c:keys",
            "ifnewer:versions:a:b:v*.c",
            "ifnewer:usage:a:b:v*.c",
            "ifnewer:signal",
            "ifnewer:checkpoint"
        ]
    );
    assert_eq!(Kind::Log.key_with(&keyspace, 5), "ifnewer:log:a:b:v2.c@7:5");
    for (&kind, key) in Kind::ALL.iter().zip(keys) {
        let key = if key.matches(':').count() == 1 { key + ":{0}:rest" } else { key };
        assert_eq!(Kind::of(&key), Some(kind));
    }
    assert_eq!(Kind::of("a:log:v2:1"), None);
}

#[test]
fn a_key_belongs_to_one_keyspace() {
    let own = Keyspace::new("a", "b", 1).unwrap();
    assert!(Kind::belongs_to(&Kind::Log.key_with(&own, 7), &own));
    let longer = Keyspace::new("a", "b:c", 1).unwrap();
    let suffixed = own.with_bookkeeping_suffix("#7");
    assert_eq!(suffixed.key("1"), own.key("1"));
    for other in [own.with_version(10), own.attribute("c").unwrap(), longer, suffixed] {
        assert!(Kind::belongs_to(&Kind::Log.key(&other), &other), "{other:?}");
        assert!(!Kind::belongs_to(&Kind::Log.key(&other), &own), "{other:?}");
    }
    assert!(!Kind::belongs_to(&Kind::Versions.key(&own), &own));
}

#[test]
fn the_manual_has_a_row_for_each_kind() {
    let manual = include_str!("../../../docs/storage.md");
    let rows: Vec<_> = manual.lines().filter(|line| line.starts_with("| `ifnewer:")).collect();
    assert_eq!(rows.len(), Kind::ALL.len());
    for (row, &kind) in rows.into_iter().zip(Kind::ALL) {
        let lifetime = match kind.lifetime() {
            Lifetime::Forever => "No limit".to_owned(),
            Lifetime::Row => "As the row's version".to_owned(),
            Lifetime::Chosen => "Set by its writer".to_owned(),
            Lifetime::Fixed(ttl) if ttl.as_secs() == 3600 => "1 hour".to_owned(),
            Lifetime::Fixed(ttl) => format!("{} days", ttl.as_secs_f64() / 86_400.0),
        };
        let restored = match kind.restored() {
            Restored::FromTopic => "From the topic",
            Restored::FromCommits => "From Kafka's commits",
            Restored::ByConsumers => "By the consumers",
            Restored::Never => "No",
        };
        assert_eq!(Kind::of(row.split('`').nth(1).unwrap()), Some(kind));
        assert!(row.ends_with(&format!("| {lifetime} | {restored} |")), "{row}");
    }
}
