//! Both group protocols, with members that come and go and members that are static.

use crate::rig::{History, Line, Product, Table, Topic, assert_mentions};
use crate::support::{Process, unique, wait_for};

/// With the default session timeout, which outlasts a restart.
fn start(product: &Product, protocol: &str, instance: Option<&str>, command: &[&str]) -> Process {
    let mut properties = format!("'group.protocol' = '{protocol}'");
    properties.extend(instance.map(|id| format!(", 'group.instance.id' = '{id}'")));
    let config = product.config();
    let own = config.lines().find(|line| line.starts_with("properties")).unwrap();
    let config = config.replace(own, &format!("properties = {{ {properties} }}"));
    product.start_with(product.write(&(unique("config") + ".toml"), config), command)
}

#[test]
fn two_members_share_and_hand_back_under_either_protocol() {
    for protocol in ["classic", "consumer"] {
        let (topic, mut table) = (Topic::new(4), Table::new(4));
        let product = Product::on(&topic.name, "");
        let history = History::record(&product.redis);
        let mut churn_until = |member: &Process, text, times| {
            wait_for(text, || {
                topic.send(&table.put_all(0..20).delete(7).news());
                member.output().matches(text).count() >= times
            });
            product.await_rows(&table.rows);
        };
        let mut first = start(&product, protocol, None, &["run"]);
        churn_until(&first, "consuming 4 partitions", 1);
        let second = start(&product, protocol, None, &["run"]);
        churn_until(&second, "consuming 2 partitions", 1);
        first.signal("TERM");
        churn_until(&second, "consuming 4 partitions", 1);
        first.finish();
        topic.await_committed(&product.item_group());
        history.assert_only_forward(&product.redis, Product::PREFIX);
    }
}

#[test]
fn a_member_without_a_partition_ends_once_the_others_have_reached_the_end_or_stopped() {
    for protocol in ["classic", "consumer"] {
        let (topic, mut table) = (Topic::new(1), Table::new(1));
        let product = Product::on(&topic.name, "");
        let owner = start(&product, protocol, None, &["run"]);
        owner.await_output("consuming 1 partitions");
        topic.send(&table.put_all(0..20).news());
        start(&product, protocol, None, &["run", "--until-end"]).finish();
        assert_eq!(product.rows(), table.rows);

        topic.send(&[Line::new(1, "not JSON")]);
        let output = start(&product, protocol, None, &["run", "--until-end"]).fail();
        assert_mentions(&output, &["is stopped", "offset 20 is bad"]);
    }
}

#[test]
fn a_static_member_restarts_alone_and_only_its_twin_disturbs_it() {
    for protocol in ["classic", "consumer"] {
        let (topic, mut table) = (Topic::new(2), Table::new(2));
        let product = Product::on(&topic.name, "");
        let start = |instance, command: &[&str]| start(&product, protocol, Some(instance), command);
        let mut assert_works = || {
            topic.send(&table.put_all(0..4).news());
            product.await_rows(&table.rows);
        };
        let steady = start("a", &["run"]);
        steady.await_output("consuming 2 partitions");
        let mut restarted = start("b", &["run"]);
        restarted.await_output("consuming 1 partitions");
        assert_works();
        restarted.signal("TERM");
        restarted.finish();
        let restarted = start("b", &["run"]);
        assert_works();

        for command in [start("a", &["replay", "item"]), start("a", &["verify", "item"])] {
            command.finish();
        }
        assert_works();

        // The classic protocol puts the old one out, and the newer one keeps the new one out.
        let twin = start("b", &["run"]);
        let (loser, _winner) =
            if protocol == "classic" { (restarted, twin) } else { (twin, restarted) };
        assert_mentions(&loser.fail(), &["another process has this group.instance.id"]);
        assert_works();
        assert_eq!(steady.output().matches("consuming").count(), 1, "{}", steady.output());
    }
}
