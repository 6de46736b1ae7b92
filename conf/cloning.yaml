# The keys of `cloning`: after each update, the actor is also trained to repeat recorded actions.
demos: ???                # an .npz file, a Unity .demo recording, or a folder of them
strength: 1.0             # its learning rate, as a multiple of the algorithm's first one
steps: null               # the strength falls linearly to 0 by this step; null: max_env_step; 0: never
epoch_per_collect: 1      # passes over the recordings after each update; null: as the algorithm
batch_size: null          # null: as the algorithm
samples_per_update: 8192  # the most pairs in one pass; null: all
