# The least that the chart needs.
image:
  repository: example.com/ifnewer
config:
  kafka:
    brokers: kafka:9092
    group: shop
  redis:
    url: redis://redis:6379
  projections:
    item:
      topics: [shop.public.items]
      connector: debezium
      namespace: shop
