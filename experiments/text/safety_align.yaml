# NOT RUN: aligns a chat model to a reward from safety_reward.yaml.
#   pdmbrl align config=experiments/text/safety_align.yaml reward=RUN model=YOURS prompts=PUBLIC_REQUESTS.jsonl
out: runs/safety/aligned
method: rloo
steps: 1000
prompts_per_step: 8
max_new_tokens: 128
learning_rate: 5.0e-5
