package example;

import com.rabbitmq.client.Channel;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageProperties;
import org.springframework.amqp.rabbit.annotation.Argument;
import org.springframework.amqp.rabbit.annotation.Exchange;
import org.springframework.amqp.rabbit.annotation.Queue;
import org.springframework.amqp.rabbit.annotation.QueueBinding;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;

/** A Spring Boot application that publishes to its own listeners, and prints what they saw. */
@SpringBootApplication(proxyBeanMethods = false)
public class Listeners {
  private static final long PATIENCE_SECONDS = 120;
  private static final CountDownLatch finished = new CountDownLatch(2);
  private static final List<Boolean> redelivered = new CopyOnWriteArrayList<>();
  private static final AtomicInteger failures = new AtomicInteger();
  private static volatile String death;

  @RabbitListener(
      ackMode = "MANUAL",
      bindings =
          @QueueBinding(
              value = @Queue("spring.manual"),
              exchange = @Exchange(name = "spring.orders", type = "topic"),
              key = "order.*"))
  public void requeueOnce(Message message, Channel channel) throws IOException {
    MessageProperties properties = message.getMessageProperties();
    redelivered.add(properties.isRedelivered());
    if (properties.isRedelivered()) {
      channel.basicAck(properties.getDeliveryTag(), false);
      finished.countDown();
    } else {
      channel.basicNack(properties.getDeliveryTag(), false, true);
    }
  }

  @RabbitListener(
      queuesToDeclare =
          @Queue(
              name = "spring.failing",
              arguments = {
                @Argument(name = "x-queue-type", value = "quorum"),
                @Argument(name = "x-dead-letter-exchange", value = "spring.dead")
              }))
  public void alwaysFail(String body) {
    failures.incrementAndGet();
    throw new IllegalStateException("cannot handle " + body);
  }

  @RabbitListener(
      bindings =
          @QueueBinding(
              value = @Queue("spring.dead"),
              exchange = @Exchange(name = "spring.dead", type = "fanout")))
  public void bury(Message message) {
    var latest = message.getMessageProperties().getXDeathHeader().get(0);
    death = latest.get("queue") + " " + latest.get("reason") + " " + latest.get("count");
    finished.countDown();
  }

  @RabbitListener(queuesToDeclare = @Queue("spring.calls"))
  public String shout(String body) {
    return body + "!";
  }

  public static void main(String[] args) throws InterruptedException {
    try (var context = SpringApplication.run(Listeners.class, args)) {
      RabbitTemplate template = context.getBean(RabbitTemplate.class);
      template.setReplyTimeout(TimeUnit.SECONDS.toMillis(PATIENCE_SECONDS));
      template.convertAndSend("spring.orders", "order.paid", "m");
      template.convertAndSend("spring.failing", "m");
      System.out.println("answer: " + template.convertSendAndReceive("spring.calls", "hello"));
      finished.await(PATIENCE_SECONDS, TimeUnit.SECONDS);
    }
    System.out.println("manual, redelivered: " + redelivered);
    System.out.println("automatic, attempts: " + failures);
    System.out.println("dead letter: " + death);
  }
}
