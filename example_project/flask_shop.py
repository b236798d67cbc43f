"""The same shop in Flask.

flask -A flask_shop init-db
flask -A flask_shop run
celery -A flask_shop:celery_app worker --beat
"""

import os
from decimal import Decimal, InvalidOperation

from celery import Celery, Task
from flask import Flask, request
from flask_sqlalchemy import SQLAlchemy

from celery_webhook_batch import BufferFull, BufferUnavailable, generate_secret
from celery_webhook_batch.contrib.sqlalchemy import buffer_event

app = Flask(__name__)
database_file = os.path.abspath(os.environ.get("DATABASE_FILE", "flask_shop.sqlite3"))
app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{database_file}"
db = SQLAlchemy(app)


class Partner(db.Model):
    name = db.Column(db.String(20), primary_key=True)
    url = db.Column(db.Text)
    secret = db.Column(db.Text)


class Order(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    partner = db.Column(db.ForeignKey(Partner.name))
    total = db.Column(db.Numeric(10, 2))


def find_endpoint(name):
    """The worker asks this at each flush, inside the app context."""
    partner = db.session.get(Partner, name)
    return partner and {"url": partner.url, "secret": partner.secret}


class FlaskTask(Task):
    def __call__(self, *args, **kwargs):
        with app.app_context():
            return self.run(*args, **kwargs)


celery_app = Celery(app.name, task_cls=FlaskTask)
celery_app.conf.update(
    broker_url=os.environ.get("REDIS_URL", "redis://localhost:6379/0"),
    imports=["celery_webhook_batch"],
    webhook_batch_endpoints=find_endpoint,
    webhook_batch_allowed_networks=["127.0.0.0/8"],  # Only for a local receiver.
)
celery_app.set_default()


@app.cli.command("init-db")
def init_db():
    db.create_all()
    url = os.environ.get("WEBHOOK_URL", "http://127.0.0.1:9000")
    secret = os.environ.get("WEBHOOK_SECRET") or generate_secret()
    for name in ("acme", "globex", "initech"):
        db.session.merge(Partner(name=name, url=f"{url}/{name}", secret=secret))
    db.session.commit()


@app.post("/orders")
def place_order():
    partner = db.get_or_404(Partner, request.form["partner"])
    try:
        order = Order(partner=partner.name, total=Decimal(request.form["total"]))
        if not order.total.is_finite():
            raise InvalidOperation
    except InvalidOperation:
        return {"error": "total must be a number"}, 400
    db.session.add(order)
    db.session.flush()
    event = {"type": "order.placed", "data": {"id": order.id, "total": order.total}}
    buffer_event(db.session, partner.name, event)
    if order.total > 1000:
        db.session.rollback()  # The webhook goes with the order.
        return {"error": "card declined"}, 402
    db.session.commit()
    return {"id": order.id}, 201


@app.errorhandler(BufferFull)
@app.errorhandler(BufferUnavailable)
def try_again_later(error):
    """Raised by the call or by the commit. Either way the order is not stored."""
    return {"error": "try again later"}, 503
