"""The command lines behind v1/ and recorded/. Paths are relative to a copy of v1/.

They are programs written against the first release, so add to them and never edit them.
"""


def words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


SEEDED = words("privacy.noise_seed=1")
BUDGET = words("privacy.epsilon=8 precision=float32 device=cpu")
MODEL = words("model.rounds=20 model.hidden=[8] model.members=2 model.batch_size=4")
PRIOR = words("prior.rounds=5 prior.hidden=[8] prior.batch_size=4")
POLICY = words("policy.hidden=[8] policy.batch_size=16 policy.rollouts=8 policy.rollout_steps=4")
SAC = (*POLICY, *words("policy.updates=20 policy.buffer_size=128"))
# SAC saves after every 250 updates at the soonest, and a run must be stopped between two saves.
LONGER_SAC = (*POLICY, *words("policy.updates=260 policy.buffer_size=128"))
PPO = (*POLICY, "policy.updates=24")
# Noise for a sampled mechanism takes seconds to calibrate, so only some runs sample.
SAMPLED = words("model.sampling_rate=0.5 privacy.accountant=rdp")
PENDULUM = ("dataset=data/pendulum.npz", *BUDGET)
NO_ENV = words("env=none action_low=-2 action_high=2")

# What `train` gives for these is pinned: the noise is seeded.
PINNED_RUNS = {
    "private_sac": (*PENDULUM, *SEEDED, *MODEL, *PRIOR, *LONGER_SAC, *SAMPLED),
    "private_ppo": ("dataset=data/hopper.npz", *BUDGET, *SEEDED, *MODEL, *PRIOR, *PPO),
    "private_no_env": (*PENDULUM, *SEEDED, *MODEL, *PRIOR, *SAC, *NO_ENV),
    "primorl": ("method=primorl", *PENDULUM, *SEEDED, *MODEL, *SAC, *SAMPLED),
    "bc": ("method=bc", *PENDULUM, *SEEDED, *PRIOR),
    "mopo": ("method=mopo", *PENDULUM, *SEEDED, *MODEL, "model.members=7", *SAC),
    "reused": (*words("from=runs/private_sac precision=float32 device=cpu seed=3 policy.anchor=1"), *SAC),
    "every_setting": (
        *PENDULUM,
        *SEEDED,
        *words("""
            seed=2 horizon=12 privacy.delta=1e-4
            model.share=0.7 model.hidden=[6,6] model.rounds=6 model.sampling_rate=1 model.batch_size=5
            model.local_epochs=1 model.local_learning_rate=0.02 model.optimiser=sgd model.learning_rate=0.5
            model.decay=false model.weight_decay=0.01 model.clipping=per_layer model.clip_norm=0.1
            model.normalise=false model.members=2 model.snapshots=2 model.loss=likelihood
            prior.share=0.2 prior.hidden=[6] prior.rounds=4 prior.sampling_rate=1 prior.batch_size=5
            prior.local_epochs=0 prior.local_learning_rate=0.03 prior.optimiser=adam prior.learning_rate=0.01
            prior.decay=true prior.weight_decay=0.02 prior.clipping=flat prior.clip_norm=0.5
            prior.normalise=true prior.keep=0.8
            policy.algorithm=sac policy.updates=12 policy.hidden=[6] policy.batch_size=12
            policy.actor_learning_rate=0.002 policy.critic_learning_rate=0.004 policy.discount=0.9
            policy.target_rate=0.05 policy.return_steps=2 policy.temperature=0.3 policy.penalty=covariance
            policy.penalty_weight=0.7 policy.penalty_units=task policy.anchor=2 policy.reach=0.5
            policy.exploration=0.1 policy.halt=20 policy.ceiling=1 policy.model_noise=0.2
            policy.sampling=member policy.rollout_length=6 policy.rollouts=6 policy.rollout_steps=4
            policy.buffer_size=96
        """),
    ),
}
PRIVATE_RUNS = {
    "demo": ("dataset=demo-20", *BUDGET, *MODEL, *PRIOR, *SAC, "policy.anchor=1"),
    "learned_reward": (*words("from=runs/demo reward=rewards/segments precision=float32"), *SAC),
}
NEEDS_MUJOCO = ("private_ppo", "in_ppo")

FEATURES = words("preferences=preferences/features.csv privacy.epsilon=3 rounds=20")
TEXT = words("text.encoder=language_model text.precision=float32 text.max_tokens=16")
REWARDS = {
    "segments": words("preferences=queries privacy.epsilon=3 rounds=20"),
    "features": (*FEATURES, *SEEDED),
    "network": (*FEATURES, *SEEDED, *words("method=user_dp_sgd model=mlp hidden=[4] sampling_rate=1")),
    "items": words("preferences=preferences/items.csv items=[red,green,blue] privacy.epsilon=3 rounds=20"),
    "texts": (*words("preferences=preferences/texts.jsonl method=rr privacy.epsilon=3"), *TEXT),
}
PINNED_REWARDS = ("features", "network")

# Name: the command line, and the stage in whose middle Ctrl-C is pressed.
UNFINISHED = {
    "in_dynamics": (("train", *PENDULUM, *MODEL, *PRIOR, *SAC), "dynamics"),
    "in_seeded_dynamics": (("train", *PINNED_RUNS["private_sac"]), "dynamics"),
    "in_sac": (("train", *PINNED_RUNS["private_sac"]), "policy"),
    "in_ppo": (("train", *PINNED_RUNS["private_ppo"]), "policy"),
    "in_reward": (("reward", *FEATURES), "reward"),
    "in_seeded_reward": (("reward", *REWARDS["features"]), "reward"),
}
UNBROKEN_TWINS = {
    "in_seeded_dynamics": "runs/private_sac",
    "in_sac": "runs/private_sac",
    "in_ppo": "runs/private_ppo",
    "in_seeded_reward": "rewards/features",
}

COLLECTED = tuple(f"collected/{name}" for name in words("set.hdf5 set.npz set.csv set.parquet minari-v0"))
TRIP_COLUMNS = words("columns.episode=trip columns.user=driver columns.obs=speed,gap columns.action=pedal")
CLONING = ("train", "method=bc", *PRIOR, *NO_ENV, *words("privacy.epsilon=2 horizon=10"))
FITTING = words("reward privacy.epsilon=2 rounds=5")

# Name: the ways to name one dataset to `ledger`, and a run that spends on it.
LEDGERS = {
    "collected": ([(f"dataset={path}",) for path in COLLECTED], (*CLONING, "dataset=collected/set.csv")),
    "owned": (
        [("dataset=data/trips.csv", *TRIP_COLUMNS)],
        (*CLONING, "dataset=data/trips.csv", *TRIP_COLUMNS),
    ),
    "unmarked": (
        [("dataset=data/unmarked.npz", "columns.episode_length=5")],
        (*CLONING, "dataset=data/unmarked.npz", "columns.episode_length=5"),
    ),
    "demo": ([("dataset=demo-20",), ("run=runs/demo",)], (*CLONING, "dataset=demo-20")),
    "features": (
        [(f"dataset=preferences/features.{suffix}",) for suffix in ("csv", "npz", "jsonl", "parquet")],
        (*FITTING, "preferences=preferences/features.npz"),
    ),
    "items": (
        [("dataset=preferences/items.csv",), ("dataset=preferences/items.jsonl",), ("run=rewards/items",)],
        (*FITTING, "preferences=preferences/items.jsonl", "items=[red,green,blue]"),
    ),
    "texts": (
        [("dataset=preferences/texts.jsonl",), ("dataset=preferences/texts.csv",), ("run=rewards/texts",)],
        (*words("reward privacy.epsilon=2 method=rr preferences=preferences/texts.csv"), *TEXT),
    ),
    "labels": ([("dataset=queries",), ("run=rewards/segments",)], (*FITTING, "preferences=queries")),
}
CAPS = {"collected": 6, "items": 9}

ALIGN = words("""
    align reward=rewards/texts encoder=language_model model=language_model prompts=prompts.txt
    samples=2 steps=1 max_new_tokens=3 precision=float32 out=new
""")
# The fields of what these print with json=true, and of the JSON files that they write in new/, are recorded.
CALLS = {
    "train": ("train", *PENDULUM, *MODEL, *PRIOR, *SAC, "out=new"),
    "train_with_reward": ("train", *PRIVATE_RUNS["learned_reward"], "out=new"),
    "evaluate": words("evaluate run=runs/demo episodes=2 horizon=5"),
    "inspect": words("inspect dataset=collected/set.hdf5 privacy.accountant=rdp"),
    "budget": words("budget sampling_rate=1 rounds=10 noise_multiplier=5"),
    "budget_sweep": words("budget -m sampling_rate=1 rounds=10 epsilon=1,2"),
    "collect": words("collect env=Pendulum-v1 episodes=2 horizon=5 out=new.npz"),
    "reward": ("reward", *REWARDS["items"], "out=new"),
    "queries": words("queries run=runs/demo pairs=4 users=2 labels_per_user=2 segment_length=3 out=new"),
    "compare": words("compare runs=runs/demo episodes=2 out=new"),
    "audit": ("audit", *PENDULUM, *MODEL, *PRIOR, "canaries=100", "out=new"),
    "audit_preferences": words("audit preference_method=rr canaries=100 out=new"),
    "export": words("export run=runs/demo format=torch out=new/policy.pt"),
    "ledger": words("ledger dataset=data/pendulum.npz"),
    "align": ALIGN,
    "align_best_of_n": (*ALIGN, "method=best_of_n"),
    "score": words("score reward=rewards/texts encoder=language_model prompt=the response=good"),
}

# The import paths that the README and docs give, and those of the settings that their functions take.
DOCUMENTED_PATHS = (
    "pdmbrl.config.align.AlignConfig",
    "pdmbrl.config.reward.RewardConfig",
    "pdmbrl.config.reward.RewardPrivacy",
    "pdmbrl.config.text.TextConfig",
    "pdmbrl.config.train.TrainPrivacyConfig",
    "pdmbrl.data.preferences.pairs.FeaturePairs",
    "pdmbrl.models.text_reward.load_text_reward",
    "pdmbrl.pipeline.reward.learn_reward",
    "pdmbrl.policy.align.align",
)
