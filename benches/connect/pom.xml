<?xml version="1.0" encoding="UTF-8"?>
<!-- Resolves what the sink needs besides the jars of scripts/java/pom.xml. It builds nothing. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ifnewer</groupId>
  <artifactId>bench-sink</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>redis.clients</groupId>
      <artifactId>jedis</artifactId>
      <version>5.2.0</version>
    </dependency>
  </dependencies>
</project>
