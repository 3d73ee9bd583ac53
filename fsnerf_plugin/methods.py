"""The two methods, as nerfstudio finds them. Every ns-* command imports this, so it must stay cheap."""

from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.plugins.types import MethodSpecification

from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig
from fsnerf_plugin.nerf.model import FsnerfModelConfig
from fsnerf_plugin.scene.model import SceneModelConfig
from fsnerf_plugin.splat.model import FsnerfSplatModelConfig
from fsnerf_plugin.training.datamanagers import FsnerfDataManagerConfig, ImageDataManager, RayDataManager
from fsnerf_plugin.training.optimizer import DecayingAdamConfig
from fsnerf_plugin.training.pipeline import FsnerfPipelineConfig
from fsnerf_plugin.training.run_config import FsnerfTrainerConfig


def _run(model: SceneModelConfig, datamanager: type, **optimizers: DecayingAdamConfig) -> FsnerfTrainerConfig:
    optimizers["camera_opt"] = DecayingAdamConfig(lr=1e-3, final_lr_factor=0.03)
    return FsnerfTrainerConfig(
        method_name=model._target.method_name,
        vis="viewer",
        viewer=ViewerConfig(websocket_host="127.0.0.1"),
        steps_per_eval_image=1000,
        pipeline=FsnerfPipelineConfig(
            datamanager=FsnerfDataManagerConfig(_target=datamanager, dataparser=FsnerfDataParserConfig()), model=model
        ),
        optimizers={name: {"optimizer": adam} for name, adam in optimizers.items()},
    )


fsnerf = MethodSpecification(
    config=_run(
        FsnerfModelConfig(),
        RayDataManager,
        tables=DecayingAdamConfig(lr=0.08, weight_decay=0.08, cooling=0.7),
        network=DecayingAdamConfig(lr=0.02, cooling=0.7),
    ),
    description="A NeRF from a handful of photos, in minutes, with or without a GPU.",
)

fsnerf_splat = MethodSpecification(
    config=_run(
        FsnerfSplatModelConfig(),
        ImageDataManager,
        means=DecayingAdamConfig(lr=1.6e-3, final_lr_factor=0.05, lazy=True),
        scales=DecayingAdamConfig(lr=0.015, lazy=True),
        quats=DecayingAdamConfig(lr=5e-3, lazy=True),
        opacities=DecayingAdamConfig(lr=0.05, lazy=True),
        features_dc=DecayingAdamConfig(lr=0.01, lazy=True),
        features_rest=DecayingAdamConfig(lr=3e-3, lazy=True, weight_decay=0.6),
    ),
    description="Gaussian splats from a handful of photos, in minutes, with or without a GPU.",
)

BY_NAME = {method.config.method_name: method for method in (fsnerf, fsnerf_splat)}
