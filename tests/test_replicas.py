"""Under `MirroredStrategy`, on two logical devices in a process of their own."""

from support import run_python


def test_replicas_stay_equal_and_match_one_device():
    run_python("""
        import tensorflow as tf
        cpu = tf.config.list_physical_devices("CPU")[0]
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        import keras, support, tf_fused_optimizers as tfo
        from routes import MAIN_ROUTES
        from tf_fused_optimizers._engine import packing

        packing.MIN_PARTS = 8
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        makers = [
            lambda make: make("LAMB", 0.02, global_clipnorm=0.5, use_ema=True),
            lambda make: make("Adafactor", gradient_accumulation_steps=2, lazy=True),
            lambda make: tfo.LossScaleOptimizer(make("Ranger", 0.02, lazy=True, sync_period=3)),
            lambda make: make("Lookahead", keras.optimizers.SGD(0.1), sync_period=3),
        ]
        for route in MAIN_ROUTES:
            for maker in makers:
                with route.taken():
                    with strategy.scope():
                        mirrored = support.small_model(optimizer=maker(route.make))
                    single = support.small_model(optimizer=maker(route.make))
                    for model in (mirrored, single):
                        model.fit(*support.small_data(), batch_size=16, shuffle=False, verbose=0)
                # The two runs also differ in the rounding of their gradients.
                support.assert_close(mirrored.weights, single.get_weights(), 1e-4)
                for variable in mirrored.weights + mirrored.optimizer.variables:
                    first, second = variable.value.values
                    support.assert_same_bits([first], [second.numpy()])
    """)
