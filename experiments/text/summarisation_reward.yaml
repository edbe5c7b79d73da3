# NOT RUN: a starting point for a summarisation study like the papers', on your own file. Nothing here is tuned.
# Rows need `prompt` (the post), `chosen`, `rejected` and `user` (who compared the summaries).
#   pdmbrl reward config=experiments/text/summarisation_reward.yaml preferences=YOURS.jsonl
out: runs/summarisation/${method}-${privacy.epsilon}
text:
  encoder: openai-community/gpt2
  max_tokens: 1024
  cache: runs/summarisation/sensitive/text_features
sweep:
  - method=mle privacy.epsilon=inf
  - method=rr,group,user_dp_sgd,aup,user_adaptive privacy.epsilon=3,8
