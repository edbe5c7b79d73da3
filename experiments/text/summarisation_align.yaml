# NOT RUN: aligns a model that can already summarise to a reward from summarisation_reward.yaml.
#   pdmbrl align config=experiments/text/summarisation_align.yaml reward=RUN model=YOURS prompts=PUBLIC_POSTS.jsonl
out: runs/summarisation/aligned
method: rloo
steps: 1000
prompts_per_step: 8
max_new_tokens: 64
temperature: 0.7
learning_rate: 5.0e-5
