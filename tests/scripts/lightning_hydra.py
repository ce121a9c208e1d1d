import hydra
import lightning as L
import torch


class Regression(L.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(8, 1)

    def loss(self, batch):
        return (self.layer(batch) - batch.sum(1, keepdim=True)).square().mean()

    def training_step(self, batch, _):
        self.log("train_loss", loss := self.loss(batch))
        return loss

    def validation_step(self, batch, _):
        self.log("val_loss", self.loss(batch))

    def on_validation_end(self):
        if not self.trainer.sanity_checking:
            print("\nvalidated", float(self.trainer.callback_metrics["val_loss"]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(config):
    L.seed_everything(config.seed)
    batches = torch.utils.data.DataLoader(torch.randn(80, 8), batch_size=8)
    trainer = L.Trainer(max_epochs=config.epochs, log_every_n_steps=5)
    trainer.fit(Regression(1 / config.slowness), batches, batches)


if __name__ == "__main__":
    main()
