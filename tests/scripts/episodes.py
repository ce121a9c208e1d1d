import argparse
import random

from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--gain", type=float)
parser.add_argument("--seed", type=int)
args = parser.parse_args()
print(vars(args))
random.seed(args.seed)
writer = SummaryWriter(f"runs/cartpole_{args.seed}")
global_step = 0
while global_step < 2000:
    global_step += random.randint(10, 60)
    writer.add_scalar("charts/episodic_return", args.gain * global_step + args.seed, global_step)
writer.close()
