//! What goes over the channel.

use ifnewer_store::{Count, Keyspace, Policy};
use redis::Commands as _;
use serde_json::Value;

use crate::rig::{World, is_local, row, sees, service, version};

fn connect(variable: &str) -> redis::Connection {
    redis::Client::open(service(variable)).unwrap().get_connection().unwrap()
}

#[tokio::test]
async fn a_batch_is_one_message() {
    for variable in ["REDIS_URL", "REDIS_CLUSTER_URL"] {
        let (world, mut connection) = (World::at(&service(variable)), connect(variable));
        let store = world.store(Policy::new()).await;
        let mut listener = connection.as_pubsub();
        listener.subscribe(format!("ifnewer:changes:{}", world.namespace)).unwrap();
        let mut next_keys = || loop {
            let text: String = listener.get_message().unwrap().get_payload().unwrap();
            let keys = serde_json::from_str::<Value>(&text).unwrap()["keys"].take();
            // In a Cluster the probe of the permission may come late.
            if keys != serde_json::json!([]) {
                break serde_json::from_value::<Vec<String>>(keys).unwrap();
            }
        };
        for (version, written) in [(2, 0..1000), (1, 1000..1001)] {
            let rows: Vec<_> = (0..written.end).map(|id| (id, row(version), version)).collect();
            store.put_all_if_newer(&rows).await.unwrap();
            assert_eq!(next_keys(), Vec::from_iter(written.map(|id| world.key(id))));
        }
    }
}

#[tokio::test]
async fn an_unreadable_message_clears_the_copies() {
    let world = World::node();
    let store = world.store(Policy::new()).await;
    world.sneak(1, 1, None).await;
    version(&store, 1).await;
    world.sneak(1, 2, None).await;
    let channel = format!("ifnewer:changes:{}", world.namespace);
    connect("REDIS_URL").publish::<_, _, ()>(channel, b"\xff{").unwrap();
    sees(&store, 1, Some(2)).await;
    assert_eq!(store.count(Count::ChannelError), 1);
}

#[tokio::test]
async fn a_namespace_has_one_subscription_and_each_keyspace_its_own_copies() {
    let world = World::node();
    let subscribers = || {
        let mut command = redis::cmd("PUBSUB");
        command.arg("NUMSUB").arg(format!("ifnewer:changes:{}", world.namespace));
        command.query::<(String, u32)>(&mut connect("REDIS_URL")).unwrap().1
    };
    let (client, tenth) = (world.client(), Keyspace::new(&world.namespace, "row", 10).unwrap());
    let rows = client.store(world.keyspace.clone()).build().await.unwrap();
    let texts = client.store::<String, i64>(tenth.clone()).build().await.unwrap();
    let twin = client.store::<String, i64>(tenth).build().await.unwrap();
    assert_eq!(subscribers(), 1);

    version(&rows, 1).await;
    for id in ["1", "", "a\n\"b\\ {é}*"] {
        assert_eq!(twin.get(id).await.unwrap(), None);
        texts.put_if_newer(id, &5, 1).await.unwrap();
        world.settle(&rows).await;
        assert_eq!(twin.get(id).await.unwrap().as_deref(), Some(&5));
    }
    assert!(is_local(&rows, 1).await);

    drop((rows, texts, twin));
    crate::rig::until("the end of the subscription", async || subscribers() == 0).await;
}
