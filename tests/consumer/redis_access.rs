//! Getting into Redis: TLS, users and passwords, and the replies that mean "not now".

mod missing_permissions;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::json;

use crate::rig::{Application, Product, Redis, Table, Topic, assert_mentions, rev};
use crate::support::{Flavour, Sentinels, Shards, free_port, wait_for};

/// The rules that docs/redis.md gives for a user, with this password.
fn documented_user(name: &str, password: &str) -> Vec<String> {
    let manual = include_str!("../../docs/redis.md").replace("\\\n", "");
    let rules =
        manual.lines().find(|line| line.starts_with(&format!("ACL SETUSER {name} "))).unwrap();
    rules.replace("PASSWORD", password).split_whitespace().map(String::from).collect()
}

pub fn add_user(redis: &Redis, password: &str) {
    for rules in ["ifnewer", "application"].map(|name| documented_user(name, password)) {
        redis.run::<()>(&rules.iter().map(String::as_str).collect::<Vec<_>>());
    }
}

#[test]
fn the_documented_permissions_are_enough_for_every_layout_and_command() {
    let test = |flavour, layout: &str| {
        let (topic, mut table) = (Topic::new(1), Table::new(1));
        let redis = Shards::start_as(flavour, 2, true, &[]);
        redis.nodes.iter().for_each(|node| add_user(node, "s3:cr@t"));
        let mut product = Product::on(&topic.name, &format!("layout = '{layout}'\nttl = '1h'"));
        let file = product.write("password", "s3:cr@t\r\n");
        product.set("REDIS__URL", redis.url().replace("//", "//ifnewer@"));
        product.set("REDIS__PASSWORD_FILE", file.display()).set("REDIS__WAIT_REPLICAS", 1);
        table
            .put_all(0..4)
            .truncate()
            .put_all(0..4)
            .delete(3)
            .put_with(1, json!({ "body": "large" }));
        topic.send(&table.put_with(1, json!({ "body": "__debezium_unavailable_value" })).news());
        let slot = redis.slot_of("shop:item:v1:2");
        redis.begin_move(slot, 1 - redis.owner(slot));
        if layout != "entry" {
            redis.finish_move(slot, 1 - redis.owner(slot));
        }
        product.until_end().finish();
        for command in [
            "replay item",
            "verify item --repair",
            "prune item --before 1 --yes",
            "keys",
            "migrate item --retire 9 --force --yes",
        ] {
            product.start(&command.split(' ').collect::<Vec<_>>()).finish();
        }
        assert_mentions(&product.start(&["get", "item", "1"]).finish(), &["large"]);
        product.start(&["purge", "item", "1", "--yes"]).finish();
        use_the_library(&redis.url().replace("//", "//application:s3%3Acr%40t@"));
        for node in &redis.nodes {
            assert_eq!(node.run::<redis::Value>(&["ACL", "LOG"]), redis::Value::Array(vec![]));
        }
    };
    std::thread::scope(|scope| {
        for (flavour, layout) in Flavour::ALL.into_iter().zip(["entry", "string", "hash"]) {
            scope.spawn(move || test(flavour, layout));
        }
    });
}

/// Every kind of request that an application makes.
fn use_the_library(url: &str) {
    let application = Application::at(url, "other");
    let (store, cache) = (application.store(), application.cache());
    let rows: Vec<_> = (1..4).map(|id| (id, json!({ "rev": 1 }), 1)).collect();
    store.put_all_if_newer(&rows).unwrap();
    store.delete_if_newer(&1, 2, None).unwrap();
    application.set(2, 2);
    cache.evict(&2).unwrap();
    cache.purge(&3).unwrap();
    assert_eq!(store.status().unwrap(), None);
    assert_eq!([1, 2, 3].map(|id| rev(&cache, id)), [None, Some(2), None]);
}

#[test]
fn the_permission_to_publish_is_checked_at_the_start() {
    let mut product = Product::on("items", "");
    add_user(&product.redis, "secret");
    let url = |user| product.redis.url().replace("//", &format!("//{user}:secret@"));
    let (consumer, application) = (url("ifnewer"), Application::at(&url("application"), "item"));
    for user in ["ifnewer", "application"] {
        product.redis.run::<()>(&["ACL", "SETUSER", user, "-publish"]);
    }
    let output = product.set("REDIS__URL", consumer).run_file(&Table::new(1).put(1).log).fail();
    let failure = application.declare_cache().build_blocking().err().unwrap();
    for text in [output, failure.to_string()] {
        assert_mentions(&text, &["NOPERM", "publish"]);
    }
    assert!(product.rows().is_empty());
}

#[test]
fn a_password_file_is_read_again_and_a_missing_permission_is_named() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let (mut product, redis) =
        (Product::on(&topic.name, ""), Sentinels::start_as(Flavour::Debian, 1, &[]));
    add_user(&redis.nodes[0], "first");
    let sentinel_user = "ACL SETUSER watcher on >other +sentinel|get-master-addr-by-name";
    assert!(include_str!("../../docs/redis.md").contains("+sentinel|get-master-addr-by-name"));
    redis.sentinels[0].run::<()>(&sentinel_user.split(' ').collect::<Vec<_>>());
    let (file, other) = (product.write("password", "first\n"), product.write("other", "other"));
    product.set("REDIS__URL", redis.url().replace("//", "//ifnewer@"));
    product
        .set("REDIS__PASSWORD_FILE", file.display())
        .set("REDIS__SENTINEL__PRIMARY", Sentinels::NAME);
    product
        .set("REDIS__SENTINEL__USERNAME", "watcher")
        .set("REDIS__SENTINEL__PASSWORD_FILE", other.display());
    let consumer = product.start(&["run"]);
    topic.send(&table.put(1).news());
    topic.await_committed(&product.item_group());

    let primary = &redis.nodes[0];
    primary.run::<()>(&["ACL", "SETUSER", "ifnewer", ">second"]);
    product.write("password", "second\n");
    primary.run::<()>(&["ACL", "SETUSER", "ifnewer", "<first"]);
    primary.run::<()>(&["CLIENT", "KILL", "USER", "ifnewer"]);
    topic.send(&table.put(2).news());
    topic.await_committed(&product.item_group());
    primary.run::<()>(&["ACL", "SETUSER", "ifnewer", "-evalsha"]);
    assert_mentions(&consumer.fail(), &["NOPERM", "evalsha"]);

    std::fs::remove_file(file).unwrap();
    assert_mentions(&product.until_end().fail(), &["redis.password_file", "cannot read"]);
}

/// Writes `NAME-ca.pem`, and `NAME.pem` and `NAME.key` that it has signed for 127.0.0.1.
fn write_certificates(product: &Product, name: &str) -> [String; 3] {
    let mut authority = CertificateParams::new([]).unwrap();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (leaf, key) =
        (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
    let leaf = leaf.signed_by(&key, &authority).unwrap();
    [("-ca.pem", authority.pem()), (".pem", leaf.pem()), (".key", key.serialize_pem())]
        .map(|(ending, pem)| product.write(&format!("{name}{ending}"), pem).display().to_string())
}

fn tls_options([ca, cert, key]: &[String; 3], port: u16) -> Vec<String> {
    let options = format!(
        "--tls-port {port} --tls-ca-cert-file {ca} --tls-cert-file {cert} --tls-key-file {key}"
    );
    options.split(' ').map(String::from).collect()
}

#[test]
fn tls_and_mutual_tls_work_and_their_mistakes_are_named() {
    let (mut product, mut table, port) = (Product::on("items", ""), Table::new(1), free_port());
    let (right, wrong) =
        (write_certificates(&product, "right"), write_certificates(&product, "wrong"));
    product.redis = Redis::start_with(
        &tls_options(&right, port).iter().map(String::as_str).collect::<Vec<_>>(),
    );
    table.put_all(0..5);

    product.set("REDIS__CA_FILE", &wrong[0]);
    assert_mentions(&product.run_file(&table.log).fail(), &["redis.url", "rediss://"]);
    product.set("REDIS__URL", format!("rediss://127.0.0.1:{port}"));
    assert_mentions(&product.run_file(&table.log).fail(), &["certificate", "ca_file"]);
    product.set("REDIS__CA_FILE", &right[0]);
    product.run_file(&table.log).await_output("cert_file");
    product.set("REDIS__CERT_FILE", &wrong[1]).set("REDIS__KEY_FILE", &wrong[2]);
    product.run_file(&table.log).await_output("cert_file");
    product.set("REDIS__CERT_FILE", &right[1]).set("REDIS__KEY_FILE", &right[2]);
    product.run_file(&table.log).finish();
    assert_eq!(product.rows(), table.rows);

    product.environment.clear();
    product.set("REDIS__URL", format!("redis://127.0.0.1:{port}"));
    product.run_file(&table.log).await_output("write rediss://");
    product.redis.run::<()>(&["CONFIG", "SET", "tls-auth-clients", "no"]);
    product
        .set("REDIS__URL", format!("rediss://127.0.0.1:{port}"))
        .set("REDIS__CA_FILE", &right[0]);
    product.run_file(&table.put(5).log).finish();
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn the_members_of_a_cluster_and_a_sentinels_primary_are_reached_with_the_same_tls() {
    let (mut product, mut table) = (Product::on("items", ""), Table::new(1));
    let files = write_certificates(&product, "right");
    product.set("REDIS__CA_FILE", &files[0]);
    product.set("REDIS__CERT_FILE", &files[1]).set("REDIS__KEY_FILE", &files[2]);
    let (ports, buses) = ([(); 4].map(|()| free_port()), [(); 2].map(|()| free_port()));
    let start = |port, more: &str| {
        let options = tls_options(&files, port);
        Redis::start_with(
            &options.iter().map(String::as_str).chain(more.split(' ')).collect::<Vec<_>>(),
        )
    };

    let nodes = [0, 1].map(|at| {
        start(
            ports[at],
            &format!("--cluster-enabled yes --tls-cluster yes --cluster-port {}", buses[at]),
        )
    });
    nodes[0].run::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "8191"]);
    nodes[1].run::<()>(&["CLUSTER", "ADDSLOTSRANGE", "8192", "16383"]);
    nodes[0].run::<()>(&[
        "CLUSTER",
        "MEET",
        "127.0.0.1",
        &ports[1].to_string(),
        &buses[1].to_string(),
    ]);
    product.set("REDIS__URL", format!("rediss://127.0.0.1:{}", ports[0]));
    product.run_file(&table.put_all(0..20).log).finish();
    let counts = nodes.map(|node| node.run::<Vec<String>>(&["KEYS", "shop:*"]).len());
    assert!(counts[0] > 0 && counts[1] > 0 && counts[0] + counts[1] == 20, "{counts:?}");

    product.redis = start(ports[2], "--tls-replication yes");
    let settings = tls_options(&files, ports[3]).join(" ").replace("--", "\n");
    let monitor = format!(
        "{settings}\ntls-replication yes\nsentinel monitor shop 127.0.0.1 {} 1\n",
        ports[2]
    );
    let _sentinel = Redis::sentinel(Flavour::Debian, &monitor);
    product.set("REDIS__URL", format!("rediss://127.0.0.1:{}", ports[3]));
    product.set("REDIS__SENTINEL__PRIMARY", "shop").run_file(&table.log).finish();
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn noscript_readonly_busy_and_loading_all_mean_wait_and_resume() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    product.redis = Redis::start_with(&["--busy-reply-threshold", "50"]);
    let (consumer, group) = (product.start(&["run"]), product.item_group());
    let mut resumes = |product: &Product, reply: &str, mend: &[&str]| {
        topic.send(&table.put_all(0..200).news());
        consumer.await_output(reply);
        wait_for("the mending", || product.redis.try_run::<()>(mend).is_ok());
        topic.await_committed(&group);
        assert_eq!(product.rows(), table.rows);
    };
    resumes(&product, "consuming", &["PING"]);
    product.redis.run::<()>(&["SCRIPT", "FLUSH"]);
    resumes(&product, "consuming", &["PING"]);

    let primary = Redis::start();
    product.redis.run::<()>(&["REPLICAOF", "127.0.0.1", &primary.port.to_string()]);
    resumes(&product, "READONLY", &["REPLICAOF", "NO", "ONE"]);

    let mut blocker = product.redis.connect().unwrap();
    let endless = redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command();
    blocker.send_packed_command(&endless).unwrap();
    resumes(&product, "BUSY", &["SCRIPT", "KILL"]);

    product.redis.run::<()>(&["SAVE"]);
    let slowly = ["--key-load-delay", "10000", "--loading-process-events-interval-bytes", "1024"];
    product.redis.restart_with(&slowly);
    let output = product.redis.process.as_ref().unwrap().output();
    resumes(&product, "Redis at", &["PING"]);
    assert!(product.redis.info("errorstat_LOADING").is_some(), "{output}");
}

/// The URL for a user that `add_user` has given the password `secret`.
pub fn url_of(redis: &Redis, user: &str) -> String {
    redis.url().replace("//", &format!("//{user}:secret@"))
}

/// Follows the remedy in `message`, which ends its line with an `ACL SETUSER` command.
pub fn grant_as_advised(redis: &Redis, user: &str, message: &str) {
    let (_, advice) = message.split_once("ACL SETUSER <user> ").expect(message);
    let rules = advice.lines().next().unwrap().split(' ');
    redis.run::<()>(&["ACL", "SETUSER", user].into_iter().chain(rules).collect::<Vec<_>>());
}
