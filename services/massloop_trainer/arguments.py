"""The training settings in TRL's terms."""

from trl import SFTConfig

from massloop.domain.method_settings import TrainingSettings
from massloop_trainer.base import Hardware
from massloop_trainer.spec import Spec


def trainer_arguments(spec: Spec, hardware: Hardware, validates: bool) -> SFTConfig:
    training = spec.training
    return SFTConfig(
        output_dir=str(spec.output),
        seed=spec.seed,
        use_cpu=not hardware.gpu,
        bf16=hardware.bf16,
        activation_checkpointing=hardware.gpu,
        dataloader_pin_memory=hardware.gpu,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        ddp_find_unused_parameters=False,
        train_sampling_strategy="sequential",
        dataset_kwargs={"skip_prepare_dataset": True},
        remove_unused_columns=False,
        eval_strategy="steps" if validates else "no",
        eval_steps=training.validate_every,
        prediction_loss_only=True,
        save_steps=training.save_every,
        logging_steps=1,
        report_to="none",
        disable_tqdm=True,
        **optimiser_arguments(training),
    )


def optimiser_arguments(training: TrainingSettings) -> dict[str, object]:
    return {
        "max_steps": training.steps,
        "optim": "adamw_torch_fused",
        "learning_rate": training.learning_rate,
        "adam_beta1": training.betas[0],
        "adam_beta2": training.betas[1],
        "warmup_steps": training.warmup_steps,
        # Unlike plain `cosine_with_min_lr`, this does not spend the first step at a rate of 0.
        "lr_scheduler_type": "cosine_warmup_with_min_lr",
        "lr_scheduler_kwargs": {"min_lr_rate": training.final_rate},
    }
