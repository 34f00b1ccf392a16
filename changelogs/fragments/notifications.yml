bugfixes:
  - The bots of Feishu, DingTalk and WeCom get the body that they want from ``bi100_notify_url``, and a post that they
    reject is a warning. The limit of ten seconds holds for the whole post.
